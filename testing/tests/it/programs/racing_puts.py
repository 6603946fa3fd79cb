"""URL: prints the sorted statuses of eight puts that race to create one object."""

import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

HEADERS = {
    "If-None-Match": "*",
    "Authorization": "AWS4-HMAC-SHA256 Credential=testing/20250101/us-east-1/s3/aws4_request, Signature=0",
}
url = urlsplit(sys.argv[1])


def put(number: int) -> int:
    connection = HTTPConnection(url.netloc)
    connection.request("PUT", url.path, bytes([number]) * 500_000, HEADERS)
    return connection.getresponse().status


print(*sorted(ThreadPoolExecutor(8).map(put, range(8))))
