"""Puts the node together, reports on it, and runs it until a signal comes."""

import signal
import sys
import threading

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from .api.errors import BeamtrackError
from .labeller import Labeller
from .localizer import Localizer
from .robot import Robot
from .settings import declare_settings
from .worker import Worker

REPORT_SECONDS = 1.0
WAKE_SECONDS = 0.2
STOP_SECONDS = 3.0


class Diagnostics:
    """Publishes each worker's report, and logs it when it changes."""

    def __init__(self, node: Node, station: str, workers: list[Worker]) -> None:
        self._node, self._station, self._workers = node, station, workers
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        self._logged: dict[str, str] = {}
        # On a steady clock, since simulated time may stand still.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        node.create_timer(REPORT_SECONDS, self._publish, clock=steady)

    def _publish(self) -> None:
        node, array = self._node, DiagnosticArray()
        array.header.stamp = node.get_clock().now().to_msg()
        for worker in self._workers:
            level, message, values = worker.report
            status = DiagnosticStatus(
                level=getattr(DiagnosticStatus, level),
                name=f"{node.get_fully_qualified_name().lstrip('/')}: {worker.name}",
                message=message,
                hardware_id=self._station,
                values=[KeyValue(key=key, value=str(value)) for key, value in values],
            )
            array.status.append(status)
            if message != self._logged.get(worker.name):
                self._logged[worker.name] = message
                # rclpy allows one severity for each line of code.
                if level == "OK":
                    node.get_logger().info(f"{worker.name}: {message}")
                else:
                    node.get_logger().warning(f"{worker.name}: {message}")
        self._publisher.publish(array)


def run(node: Node, stop: threading.Event) -> None:
    settings = declare_settings(node)
    robot = Robot(node, settings)
    workers: list[Worker] = [] if settings.mode == "label" else [Localizer(node, settings, robot)]
    if settings.mode == "label" or settings.collect_url:
        workers.append(Labeller(settings, robot))
    Diagnostics(node, settings.station, workers)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    for worker in workers:
        worker.thread.start()
    while not stop.is_set():
        executor.spin_once(WAKE_SECONDS)
    for worker in workers:
        worker.stopping.set()
    for worker in workers:
        worker.thread.join(STOP_SECONDS)


def main() -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    # rclpy's own handlers would shut it down under the workers.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        run(Node("beamtrack"), stop)
    except BeamtrackError as error:
        sys.exit(f"beamtrack: {error}")
    finally:
        rclpy.shutdown()
