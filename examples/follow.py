"""Print a robot's position, and say when it should stop.

python examples/follow.py http://127.0.0.1:8000 robot1 --origin simulated
"""

import argparse
import os
import time

from beamtrack import BeamtrackError, Client
from beamtrack.client import UnreachableError


def follow(client: Client, station: str) -> None:
    while True:
        try:
            for position in client.subscribe(station):
                if position.status == "tracking":
                    print(f"drive: at {position.x:.2f}, {position.y:.2f}", flush=True)
                else:
                    print(f"stop: {position.status}", flush=True)
        except UnreachableError as error:
            print(f"stop: {error}", flush=True)
            time.sleep(0.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("station")
    parser.add_argument("--origin", default="live", choices=["live", "replay", "simulated"])
    args = parser.parse_args()
    with Client(args.url, origin=args.origin, token=os.environ.get("BEAMTRACK_TOKEN")) as client:
        try:
            follow(client, args.station)
        except BeamtrackError as error:
            raise SystemExit(str(error)) from error
