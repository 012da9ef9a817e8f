import tfrecord_fs as tfr
from tests.support.samples import framed


def test_a_listed_name_with_two_colons_opens(bucket):
    bucket.put("a::b", framed([b"x"]))
    urls = tfr.list_files(bucket.url(), **bucket.options)
    assert list(tfr.read_records(urls, **bucket.options)) == [b"x"]
