"""Every fault ends in the right matrix with no pair paid twice, or in a stop that resumes."""

import math
import sqlite3
import ssl
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
import urllib3

from qkfail import BudgetError, InputError, PendingError, ServiceError
from qkfail.backends.ibm import Tracker, account
from qkfail.backends.paid import ledger
from qkfail.errors import LedgerError

pytestmark = pytest.mark.usefixtures("small_jobs")
HARMLESS = [
    *(f"submit_{how}_after" for how in ("5xx", "dropped", "499", "400", "garbled", "nameless")),
    *(f"{what}_{how}" for what in ("poll", "download") for how in ("5xx", "dropped", "429")),
    *["submit_429", "job_slow", "reverse_order", "job_fails", "job_times_out", "batch_expires"],
    *["batch_cancelled", "job_too_large", "submit_413"],
    *["fewer_shots", "fewer_rows", "missing_register", "garbage", "empty_body"],
]
DRIVER = """
import os, sys
import numpy as np
from qkfail import HE2, QuantumKernel
from qkfail.backends import IBM
from qkfail.backends.devices import jobs
from qkfail.backends.ibm import tracker
from qkfail.backends.paid import ledger

jobs._JOB_BINDINGS, tracker.SECOND, insert = 2, 0.001, ledger._insert

def die_while_saving(database, tag, groups):
    insert(database, tag, groups)
    if sys.argv[2] in groups:
        os._exit(9)

ledger._insert = die_while_saving
X = np.random.default_rng(0).uniform(0, 2.5, (8, 2))
QuantumKernel(HE2(2, 2), IBM("ibm_small", 1024, 1000, sys.argv[1], twirling=False))(X)
"""


def start(lab, die_saving="nothing"):
    command = [sys.executable, "-c", DRIVER, str(lab.ledger.path), die_saving]
    return subprocess.Popen(command, env=lab.standin.environment)


@pytest.mark.parametrize("fault", HARMLESS)
def test_a_passing_fault_needs_no_second_run(lab, fault):
    lab.standin.inject(fault, skip=1)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    assert fault in lab.standin.fired


def test_a_job_that_is_slow_to_be_listed_is_not_sent_again(lab):
    lab.standin.inject("submit_5xx_after")
    lab.standin.inject("listing_lag", searches=3)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


@pytest.mark.parametrize(
    ("faults", "error", "message"),
    [
        (["submit_429"], ServiceError, "refused"),
        (["submit_409"], ServiceError, "refused"),
        (["submit_5xx_after", "listing_429"], ServiceError, "could not search"),
        (["quota_spent"], BudgetError, "0 s of QPU time left"),
        (["usage_empty"], ServiceError, "lacks a readable limit"),
        (["usage_garbled"], ServiceError, "could not read the instance's usage"),
        (["poll_429"], ServiceError, "could not read job"),
        (["job_fails"], ServiceError, "unmeasured after 4 attempts"),
        (["job_cancelled"], ServiceError, "was cancelled"),
        (["fewer_rows"], ServiceError, "paid for, so it is not measured again"),
    ],
    ids=str,
)
def test_a_lasting_fault_stops_and_the_next_run_resumes(lab, faults, error, message):
    for fault in faults:
        lab.standin.inject(fault, times=math.inf)
    with pytest.raises(error, match=message):
        lab.kernel(max_seconds=5000)(lab.X)
    lab.standin.heal()
    lab.assert_right_and_paid_once(lab.kernel(max_seconds=5000).estimate(lab.X))


def test_a_job_that_timed_out_is_never_sent_unchanged(lab):
    lab.standin.seconds_per_job = 12  # over the first limit
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    assert lab.standin.jobs[0].code == 1305


def test_a_result_that_stays_unreadable_can_be_given_up(lab):
    lab.standin.inject("garbage", always=True)
    for _ in range(2):
        with pytest.raises(ServiceError, match=r"qkfail jobs cancel \S+ --ledger \S+`"):
            lab.kernel()(lab.X)
    assert set(lab.paid_pairs().values()) == {1}
    (record,) = Tracker(lab.ledger, lab.service).cancel([lab.standin.jobs[0].id])
    assert record.state == "cancelled"
    assert lab.kernel().estimate(lab.X).entry_shots.min() == 1024


def test_fewer_shots_are_counted_as_they_came(lab):
    lab.standin.inject("fewer_shots")
    estimate = lab.kernel().estimate(lab.X)
    assert 0 < estimate.entry_shots.min() < estimate.entry_shots.max() == 1024


def test_submit_leave_and_come_back(lab):
    lab.standin.hold()
    for _ in range(2):
        with pytest.raises(PendingError, match="still at IBM"):
            lab.kernel(wait=0)(lab.X)
    assert lab.kernel().price(lab.X).jobs == 0
    lab.standin.release()
    assert {record.state for record in Tracker(lab.ledger, lab.service).collect()} == {"done"}
    lab.assert_right_and_paid_once(lab.kernel(service=None).estimate(lab.X))


def test_cancelling_frees_the_budget(lab):
    tracker = submit_and_leave(lab)
    assert lab.ledger.spent() > 0
    assert {record.state for record in tracker.cancel()} == {"cancelled"}
    tracker.collect()
    assert lab.ledger.spent() == lab.standin.billed == 0


def submit_and_leave(lab):
    lab.standin.hold()
    with pytest.raises(PendingError):
        lab.kernel(wait=0)(lab.X)
    return Tracker(lab.ledger, lab.service)


def test_cancelling_everything_keeps_a_result_that_failed_to_download(lab):
    tracker = submit_and_leave(lab)
    lab.standin.release(lab.standin.jobs[0])
    lab.standin.inject("download_5xx", times=math.inf)
    with pytest.raises(ServiceError, match="could not read the result"):
        tracker.cancel()
    assert not lab.standin.queued
    lab.standin.heal()
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_cancellation_that_fails_says_so_and_does_not_stop_the_others(lab):
    tracker = submit_and_leave(lab)
    lab.standin.on("POST", "/jobs/job00000/cancel", lambda: None, drop=True)
    with pytest.raises(ServiceError, match="could not cancel job job00000"):
        tracker.cancel()
    assert lab.standin.queued == lab.standin.jobs[:1]


def test_a_job_that_was_deleted_at_the_service_can_be_given_up(lab):
    tracker = submit_and_leave(lab)
    deleted = lab.standin.jobs.pop()
    lab.standin.release()
    with pytest.raises(ServiceError, match=f"has no job.*qkfail jobs cancel {deleted.id}"):
        lab.kernel()(lab.X)
    assert [record.state for record in tracker.cancel([deleted.id])] == ["cancelled"]
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_job_on_an_instance_that_is_gone_does_not_block_the_others(lab):
    tracker = submit_and_leave(lab)
    lab.ledger.update(lab.ledger.records()[0], instance="crn:gone")
    lab.standin.release()
    with pytest.raises(InputError, match="crn:gone"):
        tracker.collect()
    assert [record.state for record in lab.ledger.records()] == ["queued", "done", "done"]


def test_waiting_costs_one_request_a_job_and_ends_when_the_instance_is_spent(lab):
    submit_and_leave(lab)
    lab.standin.quota, before = 0, len(lab.standin.requests)
    with pytest.raises(BudgetError, match="time is spent"):
        lab.kernel(wait=20)(lab.X)
    assert lab.standin.requests[before:].count(("GET", "/jobs/job00000")) == 1 + 10
    lab.standin.quota = 1000
    lab.standin.release()
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_broken_tls_in_a_reply_does_not_repeat_the_submission(lab, monkeypatch):
    read, broken = urllib3.connection.HTTPConnection.getresponse, []

    def break_once(connection):
        response = read(connection)
        if lab.standin.jobs and not broken:
            broken.append(response)
            raise ssl.SSLError("decryption failed or bad record mac")
        return response

    monkeypatch.setattr(urllib3.connection.HTTPConnection, "getresponse", break_once)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_search_that_counts_more_than_it_lists_ends(lab):
    lab.standin.overcount = 1
    lab.standin.inject("submit_5xx_after")
    lab.standin.on("GET", "/jobs", lambda: None, skip=20, times=math.inf, drop=True)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_service_that_never_answers_is_given_up(lab, monkeypatch):
    monkeypatch.setattr(account, "_TIMEOUTS", (5, 0.05))
    over = threading.Event()
    lab.standin.on("GET", ".*/properties", lambda: over.wait(5), times=math.inf, drop=True)
    with pytest.raises(ServiceError, match=r"could not load.*timed out"):
        lab.kernel()(lab.X)
    over.set()


def test_a_run_that_keeps_the_ledger_locked_is_not_awaited_for_ever(lab, monkeypatch):
    monkeypatch.setattr(ledger, "_LOCK_MINUTES", 0.001)
    with lab.ledger.sole_sender(), pytest.raises(LedgerError, match="another run"):
        lab.kernel()(lab.X)


def test_calibration_that_changes_between_jobs(lab):
    def drift():
        for qubit in range(20):
            lab.standin.devices["ibm_small"].set_readout(qubit, 0.1, 0.03)

    lab.standin.on("POST", "/jobs", drift, skip=1)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_a_dead_patch_is_set_aside_and_only_its_pairs_run_again(lab):
    lab.standin.dead_qubits = {0, 1, 2, 3, 4}
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))
    used = [{q for patch in job.pubs[0].values() for q in patch.qubits} for job in lab.standin.jobs]
    assert used[0] & lab.standin.dead_qubits
    assert not used[0] & used[-1] & lab.standin.dead_qubits


def test_a_device_without_signal_is_not_paid_again_and_again(lab):
    lab.standin.dead_qubits = set(range(20))
    with pytest.raises(ServiceError, match="no patch"):
        lab.kernel()(lab.X)
    sent = len(lab.standin.jobs)
    with pytest.raises(ServiceError, match="no patch"):
        lab.kernel()(lab.X)
    assert len(lab.standin.jobs) == sent <= 3


@pytest.mark.parametrize("when", ["before sending", "while saving"])
def test_a_full_disk(lab, monkeypatch, when):
    connect = sqlite3.connect

    def without_room(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")  # no page more than it has
        return database

    lab.standin.hold()
    with suppress(PendingError):
        lab.kernel(wait=0)(lab.X if when == "while saving" else lab.X[:2])
    lab.standin.release()
    with monkeypatch.context() as full:
        full.setattr(sqlite3, "connect", without_room)
        with pytest.raises(LedgerError, match="disk is full"):
            lab.kernel()(lab.X)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


@pytest.mark.parametrize(
    "moment", [{"drop": True}, {}, {"when": "after"}, "plan", "outcomes"], ids=str
)
def test_a_killed_process(lab, moment):
    process = start(lab, moment if isinstance(moment, str) else "nothing")
    if isinstance(moment, dict):
        lab.standin.on("POST", "/jobs", lambda: (process.kill(), process.wait()), skip=1, **moment)
    assert process.wait(120) in (9, -9)
    if moment == {"drop": True}:  # nobody can know that this job never arrived
        with pytest.raises(ServiceError, match="is unknown") as stop:
            lab.kernel()(lab.X)
        lab.give_up(stop.value)
    lab.assert_right_and_paid_once(lab.kernel().estimate(lab.X))


def test_two_processes_on_one_ledger(lab):
    lab.standin.inject("job_slow", times=math.inf)
    assert [process.wait(120) for process in [start(lab), start(lab)]] == [0, 0]
    lab.assert_right_and_paid_once(lab.kernel(service=None).estimate(lab.X))
