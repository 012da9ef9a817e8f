"""Which files a name, glob or folder stands for, and whether a write to them is unfinished."""
