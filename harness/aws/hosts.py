"""Classifies host names as loopback or AWS, and extracts the region of a host name and the account of an ARN."""

import ipaddress
import re
from functools import cache
from urllib.parse import urlsplit

from botocore.loaders import create_loader

_REGION_PATTERN = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_ACCOUNT_HOST_PATTERN = re.compile(r"\d{12}\.ddb\.")


@cache
def _list_dns_suffixes(suffix_field: str) -> list[str]:
    """Return `dnsSuffix` or `dualStackDnsSuffix` of every AWS partition that botocore knows."""
    return [partition["outputs"][suffix_field] for partition in create_loader().load_data("partitions")["partitions"]]


def _get_hostname(url: str) -> str:
    return (urlsplit(url).hostname or "").removesuffix(".")


def is_loopback(url: str) -> bool:
    hostname = _get_hostname(url)
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"


def get_aws_region(url: str) -> str | None:
    """Return the region in an AWS host name, or None if `url` has any other host."""
    suffixes = "|".join(map(re.escape, _list_dns_suffixes("dnsSuffix") + _list_dns_suffixes("dualStackDnsSuffix")))
    match = re.search(rf"\.({_REGION_PATTERN})\.(?:[a-z]+\.)?(?:{suffixes})$", _get_hostname(url))
    return match and match[1]


def is_dynamodb_host(url: str) -> bool:
    """Return True for DynamoDB's regional, FIPS, account and PrivateLink hosts, but not for a load balancer's."""
    region = get_aws_region(url)
    return bool(region and re.search(rf"(?:^|\.)(?:dynamodb|dynamodb-fips|ddb)\.{region}\.", _get_hostname(url)))


def is_account_host(url: str) -> bool:
    return bool(_ACCOUNT_HOST_PATTERN.match(_get_hostname(url)))


def is_regional_dual_stack_url(url: str, region: str) -> bool:
    return any(url == f"https://dynamodb.{region}.{suffix}" for suffix in _list_dns_suffixes("dualStackDnsSuffix"))


def get_arn_account(arn: str | None) -> str | None:
    match = re.match(r"arn:[^:]*:[^:]*:[^:]*:(\d{12}):", arn or "")
    return match and match[1]
