"""When the leading cloud gets which rivals, and how long they last."""

from math import hypot, inf

from beamtrack_inference.field.interface import Sweep
from beamtrack_inference.models.tracker.cloud import ALARM, Account, Cloud
from beamtrack_inference.models.tracker.particles import YAW
from beamtrack_inference.models.tracker.rivals import Rivals
from beamtrack_inference.models.tracker.routers import Routers
from beamtrack_inference.models.tracker.setup import Setup
from beamtrack_inference.models.tracker.tuning import Tuning

TRIAL_STEPS, TRIAL_SECONDS = 6, 20.0
"""The least that a search gets before the next begins, and the most unless a rival has gained."""
SEARCH_HOPELESS, VARIANT_HOPELESS = -22.0, -12.0
"""The log odds that end a trial early. A search loses much while it looks for its place. A variant
of the leader begins at the right one."""
USUAL_RELIABILITY, HASTE = 0.3, 20
"""Sweeps that are less reliable bring the next search on up to so many times sooner."""
MOST_SEARCHES, PACE = 2, 0.1
"""A new search replaces the rivals that lose more than PACE in log odds a sweep."""
FIRST_SWAPS, SWAPPED_LOG_ODDS = 3, -8.0
"""At the start, so many pairs of routers are tried under each other's name, at these odds."""
BEYOND_SWAPS = 200.0
"""The credit of a leader whose routers surely bear their own names."""
DRAG_ALARM = 0.4
"""The leader is in trouble when the sweeps have lately pulled it so many radii off its odometry."""
WHEELS_LOG_ODDS, WHEELS_DOUBT, WHEELS_DRAG = -6.5, 1.0, 0.15
"""The prior of faulty odometry, and the doubt or the drag at which it is put forward."""
MOVED_LOG_ODDS, MOVED_MISFIT = -7.0, 0.3
"""The prior of a moved router, and the lasting misfit at which it is put forward."""
APPEAL_LOG_ODDS = -1.0
"""A move may win only because it led to a better place. So it must then beat the same place without
the move, which starts at these odds."""
SOONEST_SECONDS, USUAL_SECONDS, LATEST_SECONDS = 3.0, 20.0, 300.0
"""Between two tries of a router's move: in grave doubt, for a misfit, and at most as a routine."""
ENOUGH_ROUTERS = 3
"""Among so many, a moved one stands out. Fewer draw the station along, and leave little doubt."""


class Challenges:
    def __init__(self, setup: Setup, rivals: Rivals, routers: Routers, time: float) -> None:
        self._setup, self._rivals, self._routers = setup, rivals, routers
        self._time = self._found_at = time
        self._steps = self._searched = self._found = 0
        """The sweeps so far, up to the last search, and up to the last change of leader."""
        self._since_search = 0.0
        self._moves_tried = [-inf] * len(setup.inputs.routers)
        self._appeal: Cloud | None = None
        self.upheld: int | None = None
        """The router that the leader takes to have moved, once an appeal against that has lost."""
        self.alarmed = False
        """Whether the last sweep set off a search because the leader is in trouble."""

    def begin(self, sweep: Sweep) -> list[Cloud]:
        rivals, setup = self._rivals, self._setup
        clouds = [rivals.search(sweep, setup.free, Account())]
        for _ in setup.swaps[:FIRST_SWAPS]:
            swapped = rivals.search(sweep, setup.free, rivals.next_swap(Account()))
            clouds.append(self._entered(swapped, SWAPPED_LOG_ODDS, SEARCH_HOPELESS))
        return clouds

    def sort_out(self, clouds: list[Cloud], tuning: Tuning, time: float) -> list[Cloud]:
        """The likeliest cloud first, without the rivals that have lost or add nothing."""
        self._time, self._steps = time, self._steps + 1
        leader, *rivals = sorted(clouds, key=lambda cloud: -cloud.log_odds)
        top, kept = leader.log_odds, [leader]
        for rival in rivals:
            odds = rival.fair_log_odds(leader)
            apart = hypot(*(rival.centre - leader.centre)[:YAW]) > tuning.radius / 2
            differs = apart or rival.account != leader.account or not rival.settled
            on_trial = time - rival.born < TRIAL_SECONDS and odds > rival.hopeless
            if differs and (on_trial or odds > tuning.search_odds):
                kept.append(rival)
        for cloud in kept:
            cloud.log_odds -= top
        if leader is not clouds[0]:
            self._found, self._found_at = self._steps, time
        return kept

    def renew(
        self, clouds: list[Cloud], sweep: Sweep, tuning: Tuning, reliability: float, *, driven: bool
    ) -> list[Cloud]:
        """With the rivals that are due. `driven` says that the leader follows odometry."""
        leader = clouds[0]
        drag = hypot(*leader.drag) / tuning.radius * driven
        unopposed = all(rival.account != leader.account for rival in clouds[1:])
        leader.strained = leader.doubt > ALARM or (drag > DRAG_ALARM and unopposed)
        self._since_search += 1 + HASTE * max(1 - reliability / USUAL_RELIABILITY, 0)
        searching = self._search_is_due(leader, tuning)
        self.alarmed = searching and leader.strained
        if searching:
            clouds = self._with_searches(clouds, sweep, tuning)
        clouds, variants = self._with_appeal(clouds), []
        if driven and self._wheels_are_in_doubt(clouds, drag):
            variants.append((self._rivals.without_wheels(leader), WHEELS_LOG_ODDS))
        for router in self._moves_due(clouds):
            self._moves_tried[router] = self._time
            variants.append((self._rivals.with_move(leader, router), MOVED_LOG_ODDS))
        return clouds + [
            self._entered(
                rival, _head_start(prior, leader) - rival.handicap(leader), VARIANT_HOPELESS
            )
            for rival, prior in variants
        ]

    def _search_is_due(self, leader: Cloud, tuning: Tuning) -> bool:
        since = self._steps - self._searched
        # Some wrong places fit quite well, so searches go on, at intervals that double.
        doubled = since > self._searched - self._found + TRIAL_STEPS
        routine = doubled or self._since_search >= tuning.search_every
        return since >= TRIAL_STEPS and (leader.strained or routine)

    def _with_searches(self, clouds: list[Cloud], sweep: Sweep, tuning: Tuning) -> list[Cloud]:
        self._searched, self._since_search = self._steps, 0.0
        leader, rivals, routers = clouds[0], self._rivals, self._routers
        odds = _head_start(tuning.search_odds if leader.credit else 0.0, leader)
        kept = [
            rival
            for rival in clouds[1:]
            if rival.fair_log_odds(leader) > odds
            or rival.recent_gain > leader.recent_gain - PACE
            or rival.account.moved != leader.account.moved
        ]
        account, running = leader.account._replace(moved=None), [rival.account for rival in kept]
        new = []
        if running.count(account) < MOST_SEARCHES:
            new.append(rivals.search(sweep, tuning, account, leader))
        if self._setup.swaps and leader.credit < BEYOND_SWAPS:
            swap = rivals.next_swap(account)
            if swap not in running:
                new.append(rivals.search(sweep, tuning, swap))
        for router in routers.suspects(account.ignored) if leader.strained else ():
            if not any(router in other.ignored for other in running):
                new.append(rivals.without_router(leader, router))
        return [leader, *kept, *(self._entered(rival, odds, SEARCH_HOPELESS) for rival in new)]

    def _with_appeal(self, clouds: list[Cloud]) -> list[Cloud]:
        leader, router = clouds[0], clouds[0].account.moved
        if router != self.upheld:
            self.upheld = None
        if router is None or router == self.upheld:
            self._appeal = None
        elif self._appeal is None:
            rival = self._rivals.without_move(leader, router)
            self._appeal = self._entered(rival, APPEAL_LOG_ODDS, VARIANT_HOPELESS)
            return [*clouds, rival]
        elif self._appeal not in clouds:
            self.upheld = router
        return clouds

    def _wheels_are_in_doubt(self, clouds: list[Cloud], drag: float) -> bool:
        leader, *rivals = clouds
        # A router must not take the blame before the odometry has been tried too.
        blamed = any(
            rival.account.moved is not None and rival.fair_log_odds(leader) > MOVED_LOG_ODDS + 1
            for rival in rivals
        )
        untried = all(rival.account.trusts_wheels for rival in rivals)
        return untried and (leader.doubt > WHEELS_DOUBT or drag > WHEELS_DRAG or blamed)

    def _moves_due(self, clouds: list[Cloud]) -> list[int]:
        leader, routers = clouds[0], self._routers
        if self._setup.field.places is None or not leader.settled:
            return []
        heard, running = routers.heard_lately(self._time), {c.account.moved for c in clouds[1:]}
        suspects = routers.suspects(frozenset()) if len(heard) > 1 else heard
        due = []
        for router in heard:
            tried, wait = self._moves_tried[router], inf
            if leader.doubt > ALARM and router in suspects:
                wait = SOONEST_SECONDS
            elif leader.account.moved is None and routers.lasting_misfit[router] > MOVED_MISFIT:
                wait = USUAL_SECONDS
            elif len(heard) < ENOUGH_ROUTERS:
                wait = min(2 * max(tried - self._found_at, USUAL_SECONDS), LATEST_SECONDS)
            if router not in running and self._time - tried > wait:
                due.append(router)
        return due

    def _entered(self, rival: Cloud, log_odds: float, hopeless: float) -> Cloud:
        rival.log_odds, rival.hopeless = log_odds, hopeless
        rival.doubt, rival.born = ALARM / 2, self._time
        return rival


def _head_start(prior: float, leader: Cloud) -> float:
    """A rival's first log odds. The sweeps that raised the doubt would have cost it nothing."""
    return min(prior + leader.doubt, -ALARM)
