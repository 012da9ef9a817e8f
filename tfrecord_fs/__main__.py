"""`python -m tfrecord_fs` runs the command line."""

from tfrecord_fs._cli.main import main

main(prog_name="tfrecord-fs")
