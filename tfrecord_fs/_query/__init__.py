"""Records as tables: their types, decoding, filters, stored columns and the planner."""
