"""Delete the disposable tables, and the test items in existing tables, that killed runs left at an endpoint.
Anything that may be in use, or that gsi-harness cannot prove it created, is listed and kept.

examples:
  gsi-harness cleanup -H aws --dry-run
  gsi-harness cleanup -H aws
  gsi-harness cleanup -H aws --table Orders --scan-for 20270104-120000-1a2b3c4d
"""

from argparse import ArgumentParser, Namespace

from harness.errors import CleanupError, ConfigurationError, ExitCode
from harness.text import escape_control_characters
lazy from harness.aws.cleanup import TableCleanupResult, delete_abandoned_tables, delete_scanned_items
lazy from harness.aws.endpoint import resolve_endpoint
lazy from harness.aws.journal_cleanup import JournalCleanupResult, delete_journaled_items


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-H", "--host", "--endpoint-url", required=True, metavar="aws|URL", help="the endpoint that the run used"
    )
    parser.add_argument("--dry-run", action="store_true", help="list what would be deleted, and delete nothing")
    parser.add_argument("--table", metavar="NAME", help="clean up only this table")
    parser.add_argument(
        "--scan-for",
        metavar="RUN",
        help="scan all of --table for the items of this run id, if its journals are lost; the scan is billed",
    )


def _print_line(line: str) -> None:
    print(escape_control_characters(line), flush=True)


def _print_journal_result(result: JournalCleanupResult, dry_run: bool) -> None:
    if result.header and result.deleted_count is not None:
        action = f"would remove up to {result.key_count:,}" if dry_run else f"removed {result.deleted_count:,}"
        _print_line(f"{result.header.table}: {action} items of run {result.header.run}")
    if result.keep_cause:
        _print_line(result.format_keep_message())


def _print_table_result(result: TableCleanupResult, dry_run: bool) -> None:
    if result.keep_reason:
        _print_line(f"{result.table_name}: kept, because {result.keep_reason}")
    else:
        _print_line(f"{result.table_name}: {'would delete' if dry_run else 'deleted'}")


def run_command(arguments: Namespace) -> int:
    table_name = arguments.table
    run_id = arguments.scan_for
    dry_run = arguments.dry_run
    if run_id is not None and not (run_id and table_name):
        raise ConfigurationError("--scan-for needs --table and a run id")
    if table_name == "":
        raise ConfigurationError("--table is empty")
    endpoint = resolve_endpoint(arguments.host)
    if run_id:
        item_count = delete_scanned_items(endpoint, table_name, run_id, dry_run)
        _print_line(f"{table_name}: {'would remove' if dry_run else 'removed'} {item_count:,} items of run {run_id}")
        return ExitCode.OK

    journal_results = []
    for journal_result in delete_journaled_items(endpoint, table_name=table_name, dry_run=dry_run):
        _print_journal_result(journal_result, dry_run)
        journal_results.append(journal_result)
    table_results = []
    for table_result in delete_abandoned_tables(endpoint, table_name, dry_run, on_wait=_print_line):
        _print_table_result(table_result, dry_run)
        table_results.append(table_result)

    journal_failure_count = sum(result.is_failure for result in journal_results)
    table_failure_count = sum(result.is_failure for result in table_results)
    if journal_failure_count or table_failure_count:
        raise CleanupError(f"cleanup failed for {journal_failure_count} journals and {table_failure_count} tables")
    if not (journal_results or table_results):
        table_scope = f"for the table {table_name} " if table_name else ""
        scope = f"{table_scope}at {endpoint.url} in {endpoint.region}"
        _print_line(f"Nothing is left to clean up {scope}, and this machine has no journals.")
    return ExitCode.OK
