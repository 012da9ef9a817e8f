"""Reading and writing the records of many files, in order."""
