"""A botocore credential provider for `aws login` profiles, which botocore 1.40 cannot read. It runs the AWS CLI."""

import shlex
import subprocess
from datetime import datetime
from typing import Any

import msgspec
from botocore.credentials import CredentialProvider, ProcessProvider, ProfileProviderBuilder, RefreshableCredentials
from botocore.exceptions import BotoCoreError

from harness.aws.hosts import get_arn_account
from harness.dynamodb.values import Json

# The credentials last 15 minutes, and the AWS CLI renews them only in the last 5. botocore's default window of
# 15 minutes would start the CLI for every request.
_REFRESH_WINDOW_SECONDS = 240
_CLI_TIMEOUT_SECONDS = 60
_MAX_CLI_ERROR_LENGTH = 300


class LoginError(BotoCoreError):  # type: ignore[misc]
    fmt = "the profile {profile} uses `aws login`, but {cause}"


class _ExportedCredentials(msgspec.Struct, rename="pascal"):
    access_key_id: str
    secret_access_key: str
    session_token: str
    expiration: datetime


class _LoginProvider(CredentialProvider):  # type: ignore[misc]
    METHOD = "login"

    def __init__(self, session: Any, profile: str) -> None:
        self._session = session
        self._profile = profile

    def _get_login_session(self) -> str | None:
        """Return the profile's `login_session` setting, which is the ARN of the identity that signed in."""
        profile_settings: dict[str, str] = self._session.full_config["profiles"].get(self._profile, {})
        return profile_settings.get("login_session")

    def load(self) -> Any:
        if self._get_login_session() is None:
            return None
        return RefreshableCredentials.create_from_metadata(
            self._export_credentials(),
            self._export_credentials,
            self.METHOD,
            advisory_timeout=_REFRESH_WINDOW_SECONDS,
            mandatory_timeout=0,
        )

    def _export_credentials(self) -> Json:
        try:
            credentials = msgspec.json.decode(self._run_cli(), type=_ExportedCredentials)
        except ValueError:
            raise self._create_error("`aws configure export-credentials` printed no temporary credentials") from None
        return {
            "access_key": credentials.access_key_id,
            "secret_key": credentials.secret_access_key,
            "token": credentials.session_token,
            "expiry_time": credentials.expiration.astimezone().isoformat(),
            "account_id": get_arn_account(self._get_login_session()),
        }

    def _run_cli(self) -> bytes:
        command = ["aws", "configure", "export-credentials", f"--profile={self._profile}", "--format=process"]
        try:
            process = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CLI_TIMEOUT_SECONDS
            )
        except OSError as error:
            raise self._create_error(
                f"the AWS CLI (`aws`) cannot be run: {error.strerror}; install version 2 and add it to PATH"
            ) from None
        except subprocess.TimeoutExpired:
            raise self._create_error(f"the AWS CLI did not finish within {_CLI_TIMEOUT_SECONDS} s") from None
        if process.returncode:
            # Standard output may hold credentials, so it is never quoted.
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2][:_MAX_CLI_ERROR_LENGTH]
            raise self._create_error(
                f"the AWS CLI exited with status {process.returncode} ({last_line}); "
                f"if the session has expired, run: aws login --profile {shlex.quote(self._profile)}"
            )
        return process.stdout

    def _create_error(self, cause: str) -> LoginError:
        return LoginError(profile=self._profile, cause=cause)


class _SourceProfileProviderBuilder(ProfileProviderBuilder):  # type: ignore[misc]
    def providers(self, profile_name: str, disable_env_vars: bool = False) -> list[Any]:
        providers: list[Any] = super().providers(profile_name, disable_env_vars)
        process_provider_index = [provider.METHOD for provider in providers].index(ProcessProvider.METHOD)
        providers.insert(process_provider_index, _LoginProvider(self._session, profile_name))
        return providers


def register_login_provider(session: Any) -> None:
    """Add the provider to `session`, at its position in later botocore releases, also for any `source_profile`."""
    resolver = session.get_component("credential_provider")
    profile = session.get_config_variable("profile") or "default"
    resolver.insert_before(ProcessProvider.METHOD, _LoginProvider(session, profile))
    # botocore has no public way to extend the providers of a source profile.
    resolver.get_provider("assume-role")._profile_provider_builder = _SourceProfileProviderBuilder(session)
