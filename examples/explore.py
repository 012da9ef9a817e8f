"""A first look at a data set with pandas.

python examples/explore.py "s3://bucket/trips-*" --by payment_type
"""

import argparse

import tfrecord_fs as tfr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a file, glob or folder")
    parser.add_argument("--by", help="a feature to group by")
    parser.add_argument("--limit", type=int, default=100_000, help="how many rows to read")
    arguments = parser.parse_args()

    frame = tfr.read_pandas(arguments.source, text=True, limit=arguments.limit)
    print(f"{len(frame):,} rows", frame.dtypes.to_string(), frame.describe(), sep="\n\n")
    if arguments.by:
        print(f"\nmeans\n{frame.groupby(arguments.by).mean(numeric_only=True)}")


if __name__ == "__main__":
    main()
