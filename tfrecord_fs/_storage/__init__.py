"""Lists, reads and writes files on any store. No other package talks to one."""
