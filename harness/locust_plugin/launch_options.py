"""Decide which of the options that `locust` parsed may choose the DynamoDB endpoint or relax a guard.

Locust also reads options from LOCUST_* variables, ~/.locust.conf, locust.conf and pyproject.toml, which were usually
written for another test. Only the command line and a --config file count as explicit.
"""

import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from harness.errors import ConfigurationError
from harness.locust_plugin import locust_internals
from harness.locust_plugin.options import FORM_OPTIONS, RunOptions, parse_options
from harness.options import format_flag
from harness.simulation.cost_estimate import DEFAULT_MAX_COST

FORM_FIELDS = ("host", "run_time", *FORM_OPTIONS)
# An implicit limit still applies if it is at most the default, because ignoring it would relax the limit.
_DEFAULT_LIMITS = {"max_cost": DEFAULT_MAX_COST, "max_throttles": RunOptions().max_throttles}
_GUARDED_OPTIONS = ("host", "endpoint_url", "table", "allow_writes", "allow_streams", "cloudwatch", *_DEFAULT_LIMITS)


def redact_url(url: str) -> str:
    """Return `url` without its user name and password."""
    return re.sub(r"(?<=//)[^/]*@", "", url)


def _is_within_default_limit(name: str, value: Any) -> bool:
    with suppress(ValueError):
        return name in _DEFAULT_LIMITS and float(value) <= _DEFAULT_LIMITS[name]
    return False


class _IgnoredOption(NamedTuple):
    name: str
    value: object
    source: str


@dataclass(frozen=True)
class LaunchOptions:
    """A copy of the options at launch. Locust lets a web request overwrite any attribute of `parsed_options` later."""

    values: Mapping[str, Any]
    """The value of each option. A guarded option has only an explicit value."""
    ignored_options: Sequence[_IgnoredOption]
    other_class_names: Sequence[str]
    """The user classes that have a host of their own, such as HTTP users."""

    @classmethod
    def from_parsed_options(
        cls, parsed_options: Namespace, user_classes: Sequence[Any], other_classes: Sequence[Any]
    ) -> Self:
        """Copy `parsed_options`, and parse the command line again to discard implicit values of guarded options."""
        values = vars(parsed_options).copy()
        explicit_values = locust_internals.parse_explicit_options(_GUARDED_OPTIONS)
        if other_classes:
            # Their host may come from any source, since it is never the DynamoDB endpoint.
            del explicit_values["host"]
        ignored_options = []
        for name, explicit_value in explicit_values.items():
            value = values[name]
            if explicit_value is None and _is_within_default_limit(name, value):
                continue
            values[name] = explicit_value
            if value and value != explicit_value:
                source = locust_internals.find_option_source(name) or "the locustfile"
                ignored_options.append(_IgnoredOption(name, value, source))
        if not (values["host"] or values["endpoint_url"]):
            for user_class in user_classes:
                if user_class.host and user_class not in other_classes:
                    ignored_options.append(_IgnoredOption("host", user_class.host, f"the class {user_class.__name__}"))
        return cls(values, ignored_options, [user_class.__name__ for user_class in other_classes])

    @property
    def has_other_users(self) -> bool:
        return bool(self.other_class_names)

    @property
    def endpoint_url(self) -> str | None:
        return self.values["endpoint_url"] or None

    @property
    def is_host_the_endpoint(self) -> bool:
        """True if -H and the form's Host choose the DynamoDB endpoint."""
        return not (self.has_other_users or self.endpoint_url)

    @property
    def notices(self) -> list[str]:
        """Messages that say which values were ignored, and how to set them."""
        notices = [self._format_ignored_option(option) for option in self.ignored_options]
        if self.has_other_users and not self.endpoint_url:
            notices.append(
                f"-H sets the host of {', '.join(self.other_class_names)}, not of DynamoDB. "
                "The run uses the embedded emulator; to choose an endpoint, give --endpoint-url URL|aws."
            )
        elif self.endpoint_url and self.values["host"] and not self.has_other_users:
            notices.append("-H is not the DynamoDB endpoint, because --endpoint-url is given.")
        return notices

    def get_form_values(self) -> dict[str, str]:
        """Return the launch value of each of FORM_FIELDS, as the web form would send it."""
        return {name: "" if self.values[name] is None else str(self.values[name]) for name in FORM_FIELDS}

    def resolve_options(self, form_values: Mapping[str, object] | None = None) -> RunOptions:
        """Return the launch options, with FORM_FIELDS replaced by `form_values`. An empty value is a cleared field."""
        values = dict(self.values) | {name: value for name, value in (form_values or {}).items() if name in FORM_FIELDS}
        host = values["host"] or None
        is_host_changed = host not in (None, self.values["host"])
        if self.is_host_the_endpoint:
            if values["table"] and is_host_changed:
                raise ConfigurationError(
                    f"--table {values['table']} was allowed for the -H given at launch, not for {host}"
                )
            return parse_options(values | {"host_option": "-H"})
        if self.has_other_users and host == "aws":
            class_names = ", ".join(self.other_class_names)
            raise ConfigurationError(
                f"-H aws would be the host of {class_names}; for DynamoDB, give --endpoint-url aws"
            )
        if is_host_changed and not self.has_other_users:
            endpoint_url = redact_url(str(self.endpoint_url))
            raise ConfigurationError(f"Host cannot replace --endpoint-url {endpoint_url}; leave it empty")
        return parse_options(values | {"host": self.endpoint_url, "host_option": "--endpoint-url"})

    def _format_ignored_option(self, option: _IgnoredOption) -> str:
        flag = format_flag(option.name)
        setting = flag.removeprefix("--")
        if option.value is not True:
            setting += f" {redact_url(str(option.value))}"
        if option.name not in ("host", "endpoint_url"):
            advice = f"To use it, give {flag}"
        elif self.endpoint_url or (self.values["host"] and not self.has_other_users):
            advice = "The DynamoDB endpoint is the one given"
        else:
            endpoint_flags = "--endpoint-url" if self.has_other_users else "-H or --endpoint-url"
            advice = f"The default is the embedded emulator; to choose a DynamoDB endpoint, give {endpoint_flags}"
        return f"Ignored {setting} from {option.source}. {advice} on the command line or in a --config file."
