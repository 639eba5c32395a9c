"""Check locust_internals.py against real Locust objects. The argument is a free port.

Run it in an empty directory. The traceback of a failed check names the internal that has changed.
"""

# isort: off
# Locust must patch the standard library for gevent before anything imports ssl.
import locust.main

# isort: on
import inspect
import logging
import os
import sys
from logging.handlers import BufferingHandler
from pathlib import Path

import gevent
from locust import User, tag, task
from locust.argument_parser import get_parser
from locust.env import Environment
from locust.runners import STATE_MISSING, STATE_STOPPED

from harness.locust_plugin import locust_internals
from tests.support.processes import wait_until


class IdleUser(User):
    @task
    def sleep(self):
        gevent.sleep(1)


def add_options(parser):
    group = parser.add_argument_group("test options")
    locust_internals.set_web_form_visibility(group.add_argument("--visible", default=""), True)
    locust_internals.set_web_form_visibility(group.add_argument("--hidden", default=""), False)


def create_environment():
    return Environment(user_classes=[IdleUser], parsed_options=get_parser().parse_args([]))


def check_option_sources():
    Path("locust.conf").write_text("host = from-file")
    os.environ["LOCUST_USERS"] = "7"
    sys.argv[1:] = ["--spawn-rate=3"]
    explicit_values = locust_internals.parse_explicit_options(["host", "num_users", "spawn_rate"])
    assert explicit_values == {"host": None, "num_users": None, "spawn_rate": 3}
    assert locust_internals.find_option_source("host") == "locust.conf"
    assert locust_internals.find_option_source("num_users") == "LOCUST_USERS"
    parser = get_parser()
    locust_internals.ignore_config_files(parser)
    assert parser.parse_args([]).host is None
    Path("locust.conf").unlink()
    del os.environ["LOCUST_USERS"]


def check_run_time():
    assert locust_internals.parse_run_time("1m30s") == 90
    main_source = inspect.getsource(locust.main.main)
    assert "No run time limit" in main_source
    assert main_source.index("events.init.fire") < main_source.rindex("if options.run_time:")


def check_task_filter():
    class TaggedUser(User):
        @tag("selected")
        @task
        def do_nothing(self):
            pass

    handler = BufferingHandler(capacity=100)
    logging.getLogger().addHandler(handler)
    locust_internals.filter_tasks(TaggedUser, ["selected"], None)
    assert len(TaggedUser.tasks) == 1
    locust_internals.suppress_no_tasks_warning([TaggedUser])
    locust_internals.filter_tasks(TaggedUser, None, ["selected"])
    assert TaggedUser.tasks == []
    assert handler.buffer == []


def check_distributed_runners(port):
    master = create_environment().create_master_runner("127.0.0.1", port)
    worker = create_environment().create_worker_runner("127.0.0.1", port)
    assert wait_until(lambda: locust_internals.list_connected_workers(master)) == [worker.client_id]
    assert locust_internals.get_connection_state(master, worker.client_id) == "connected"
    assert locust_internals.get_connection_state(master, "unknown") == "disconnected"

    # Without its periodic report, only `send_worker_stats` can deliver the request.
    worker._send_stats = lambda: None
    worker.stats.log_request("GET", "/", 1, 0)
    locust_internals.send_worker_stats(worker)
    wait_until(lambda: master.stats.total.num_requests == 1)

    dispatcher = master.environment.dispatcher_class
    master.start(1, 100)
    assert any(isinstance(value, dispatcher) for value in vars(master).values())
    locust_internals.reset_user_dispatcher(master)
    assert not any(isinstance(value, dispatcher) for value in vars(master).values())

    master.clients[worker.client_id].state = STATE_MISSING
    assert locust_internals.get_connection_state(master, worker.client_id) == "missing"


def check_web_ui():
    environment = create_environment()
    runner = environment.create_local_runner()
    web_ui = environment.create_web_ui("127.0.0.1", 0, delayed_start=True)
    assert web_ui.template_args["extra_options"].keys() == {"visible"}
    assert "default_value" in web_ui.template_args["extra_options"]["visible"]
    prefilled_keys = {"state", "host", "run_time", "user_count", "missing_host_warning", "override_host_warning"}
    assert prefilled_keys <= web_ui.template_args.keys()

    form_values = {"host": "prefilled-host", "visible": "prefilled-option"}
    locust_internals.add_template_listener(
        web_ui, lambda: locust_internals.prefill_page(web_ui, STATE_STOPPED, form_values, show_host_warnings=False)
    )
    client = web_ui.app.test_client()
    page = client.get("/").text
    assert all(value in page for value in form_values.values())

    runner.start(1, 100)
    wait_until(lambda: runner.user_count)
    locust_internals.stop_web_test(web_ui)
    assert runner.state == STATE_STOPPED

    view_paths = {"index": "/", "request_stats": "/stats/requests", "swarm": "/swarm", "stop": "/stop"}
    routes = {rule.endpoint: rule.rule for rule in web_ui.app.url_map.iter_rules()}
    for name, path in view_paths.items():
        assert routes[f"locust.{name}"] == path
        locust_internals.wrap_view(web_ui, name, lambda locust_view: "wrapped")
    assert client.get("/").text == "wrapped"


def main():
    port = int(sys.argv.pop())
    locust.events.init_command_line_parser.add_listener(add_options)
    check_option_sources()
    check_run_time()
    check_task_filter()
    check_web_ui()
    check_distributed_runners(port)


if __name__ == "__main__":
    main()
