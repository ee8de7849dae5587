"""The REST API. Each route takes the stand-in and a request, and gives a body or None."""

import base64
import json
import re
import time
from datetime import datetime
from urllib.parse import parse_qs

from .jobs import BATCH_CLOSED, MOCK, Batch
from .programs import write_result

LONGEST_PAGE = 200
ROUTES = []


class HttpError(Exception):
    def __init__(self, status, message, code=None):
        super().__init__(message)
        self.status = status
        self.body = {"errors": [{"code": code or status, "message": message}]}


def route(method, pattern, occasion=None):
    """Register a route, with the occasion whose faults strike it."""

    def register(function):
        ROUTES.append((method, re.compile(pattern), occasion, function))
        return function

    return register


def find(request):
    for method, pattern, occasion, function in ROUTES:
        if method == request.method and (match := pattern.fullmatch(request.path)):
            return function, match.groups(), occasion
    raise HttpError(404, f"No route for {request.method} {request.path}.")


def authorise(cloud, request):
    if request.path == "/identity/token":
        return
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    key = cloud.access_tokens.get(secret) if scheme == "Bearer" else secret
    if key != cloud.token:
        raise HttpError(401, "The credentials are not valid.")
    if request.to_runtime and request.headers.get("Service-CRN") != cloud.instance:
        raise HttpError(403, "No access to this instance.")


@route("POST", "/identity/token", "login")
def log_in(cloud, request):
    if parse_qs(request.body.decode()).get("apikey") != [cloud.token]:
        raise HttpError(400, "Provided API key could not be found.")
    now = int(time.time())
    parts = ({"alg": "none"}, {"iat": now, "exp": now + 3600}, len(cloud.access_tokens))
    access = ".".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode() for p in parts)
    cloud.access_tokens[access] = cloud.token
    return {"access_token": access}


@route("POST", "/v3/resources/search")
def list_instances(cloud, request):
    instance = {"crn": cloud.instance, "name": cloud.instance_name, "tags": []}
    plan = {"service_plan_unique_id": "open", "doc": {"extensions": {"allocation": 1}}}
    return {"items": [instance | plan]}


@route("GET", "/catalog/open")
def describe_plan(cloud, request):
    return {
        "overview_ui": {"en": {"display_name": cloud.plan}},
        "metadata": {"pricing": {"type": "free" if cloud.plan == "Open" else "paid"}},
    }


@route("GET", "/backends")
def list_devices(cloud, request):
    state = {"status": {"name": "online"}, "queue_length": len(cloud.queued)}
    devices = cloud.offered if _includes_mocks(request) else cloud.devices
    return {
        "devices": [
            {"name": name, "qubits": device.width, **state}
            | ({"class": "mock"} if name.startswith(MOCK) else {})
            for name, device in devices.items()
        ]
    }


@route("GET", "/backends/([^/]+)/(configuration|properties|status)")
def describe_device(cloud, request, name, document):
    device = _look_up(cloud.offered, name)
    if document == "status":
        return {"state": True, "status": "active", "length_queue": len(cloud.queued)}
    return getattr(device, document) | {"backend_name": name}


@route("GET", "/instances/usage")
def report_usage(cloud, request):
    fault = cloud.script.draw("usage")
    name = fault and fault.name
    used = max(cloud.quota, cloud.billed) if name == "quota_spent" else cloud.billed
    usage = {"usage_limit_reached": cloud.is_limited and used >= cloud.quota}
    rates = {"ru": cloud.units_per_second} | ({"seconds": 1} if cloud.time_fields else {})
    for unit, rate in rates.items():
        usage[f"usage_consumed_{unit}"] = fault.value if name == "usage_garbled" else used * rate
        usage[f"usage_{'limit' if cloud.is_limited else 'allocation'}_{unit}"] = cloud.quota * rate
    return "{}" if name == "usage_empty" else usage


@route("POST", "/sessions")
def open_batch(cloud, request):
    payload = json.loads(request.body)
    _look_up(cloud.offered, payload["backend"])
    if payload["mode"] != "batch":
        raise HttpError(400, "The stand-in opens batches, not sessions.")
    name = f"batch{len(cloud.batches):04}"
    cloud.batches[name] = Batch(name, payload["backend"], payload["mode"], payload.get("max_ttl"))
    return {"id": name}


@route("GET", "/sessions/([^/]+)")
def describe_batch(cloud, request, name):
    batch = _look_up(cloud.batches, name)
    live = batch.accepting or any(job.batch == name for job in cloud.queued)
    seconds = sum(job.billed for job in cloud.jobs if job.batch == name)
    return {
        "id": name,
        "mode": batch.mode,
        "backend_name": batch.backend,
        "max_ttl": batch.max_ttl,
        "state": "open" if live else "closed",
        "accepting_jobs": batch.accepting,
        "elapsed_time": seconds,
        "usage": {"value": seconds * cloud.units_per_second},
    }


@route("PATCH", "/sessions/([^/]+)")
def close_batch(cloud, request, name):
    _look_up(cloud.batches, name).accepting = False


@route("DELETE", "/sessions/([^/]+)/close")
def cancel_batch(cloud, request, name):
    cloud.close(_look_up(cloud.batches, name), "Cancelled")


@route("POST", "/jobs", "submit")
def submit(cloud, request):
    payload = json.loads(request.body)
    device = _look_up(cloud.offered, payload["backend"])
    if payload["program_id"] != "executor":
        raise HttpError(404, "The stand-in runs only the executor program.")
    if name := payload.get("session_id"):
        batch = _look_up(cloud.batches, name)
        if not batch.accepting:
            raise HttpError(cloud.closed_batch_status, "Session has been closed.", BATCH_CLOSED)
        if cloud.offered[batch.backend] is not device:
            raise HttpError(400, "The session is for another backend.")
    job = cloud.accept(payload)
    return {"id": job.id, "backend": job.backend}


@route("GET", "/jobs", "listing")
def list_jobs(cloud, request):
    tags = set(request.query.get("tags", []))
    query = {key: values[0] for key, values in request.query.items()}
    offset, limit = int(query.get("offset", 0)), int(query.get("limit", LONGEST_PAGE))
    found = []
    for job in cloud.jobs:
        if job.is_dry_run and not _includes_mocks(request):
            continue
        if tags <= set(job.tags) and _matches(job, query):
            if job.hidden_searches > 0:
                job.hidden_searches -= 1
            elif time.monotonic() >= job.hidden_until:
                found.append(job)
    if query.get("sort") != "ASC":
        found.reverse()
    page = found[offset : offset + min(limit, LONGEST_PAGE)]
    return {"jobs": [_describe(job) for job in page], "count": len(found) + cloud.overcount}


@route("GET", "/jobs/([^/]+)", "poll")
def poll(cloud, request, name):
    job = _job(cloud, name)
    cloud.poll(job)
    return _describe(job)


@route("GET", "/jobs/([^/]+)/results", "download")
def download(cloud, request, name):
    job = _job(cloud, name)
    if job.status != "Completed":
        return job.reason
    job.downloads += 1
    damage = job.damage or cloud.script.draw("result")
    if damage and damage.always:
        job.damage = damage
    return write_result(job.data, job.echoed, damage and damage.name)


@route("GET", "/jobs/([^/]+)/metrics")
def report_metrics(cloud, request, name):
    job = _job(cloud, name)
    times = {"created": job.created.isoformat()}
    if job.ended:
        job.final_metric_reads += 1
        times |= dict.fromkeys(("running", "finished"), job.ended.isoformat())
    fault = job.bill_fault and job.bill_fault.name
    late = job.bill_fault.polls if fault == "bill_late" else 0
    final = job.final_metric_reads > cloud.pending_metrics + late
    seconds = job.usage if final else 0
    units = seconds * cloud.units_per_second
    if fault == "bill_garbled":
        seconds = units = job.bill_fault.value
    usage = {
        "status": "complete" if final else "pending",
        "value": units,
        "unit": "resource_units",
        "details": [{"value": units, "metric": {"id": "qpu", "value": seconds}}],
    }
    if cloud.time_fields:
        usage["qpu_charge_time_seconds"] = seconds
    return {"timestamps": times, "usage": usage}


@route("POST", "/jobs/([^/]+)/cancel")
def cancel(cloud, request, name):
    job = _job(cloud, name)
    if job.status != "Queued":
        raise HttpError(409, "The job has already finished.")
    job.end("Cancelled")


def _look_up(table, name):
    if name not in table:
        raise HttpError(404, f"{name} was not found.")
    return table[name]


def _includes_mocks(request):
    return request.query.get("include_mocks", [""])[0].lower() == "true"


def _job(cloud, name):
    return _look_up({job.id: job for job in cloud.jobs}, name)


def _matches(job, query):
    own = {
        "backend": job.backend,
        "session_id": job.batch,
        "program": "executor",
        "pending": "true" if job.status == "Queued" else "false",
    }
    after, before = (
        datetime.fromisoformat(query[key]) if key in query else job.created
        for key in ("created_after", "created_before")
    )
    return after <= job.created <= before and all(query.get(k, v) == v for k, v in own.items())


def _describe(job):
    return {
        "id": job.id,
        "backend": job.backend,
        "program": {"id": "executor"},
        "created": job.created.isoformat(),
        "tags": job.tags,
        "session_id": job.batch,
        "cost": job.cost,
        "status": job.status,
        "state": {"status": job.status, "reason": job.reason, "reason_code": job.code},
    }
