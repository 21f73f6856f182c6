"""The nightly job's time, which people can set both in its file and in Prefect's UI.

At each start, `serve` records in a Prefect variable what the file said. The next start compares
the file and the UI with that record, to tell which of them has changed.
"""

from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.variables import Variable
from pydantic import BaseModel

from shotmill.errors import ShotmillError
from shotmill.nightly.spec import Nightly


class _Record(BaseModel):
    """What the file said at the last start, and the id of the schedule that stood for it."""

    cron: CronSchedule
    schedule_id: UUID | None


def read_schedule(file: Path) -> CronSchedule:
    """Check a nightly spec and the files that it names, and return its time."""
    (spec := Nightly.from_file(file)).read_parts()
    try:
        return CronSchedule(cron=spec.cron, timezone=spec.timezone)
    except ValueError:
        raise ShotmillError(
            f'{file}: cron is {spec.cron!r}, but must be a cron expression such as "0 22 * * *"'
        ) from None


def reconcile_schedule(
    client: SyncPrefectClient, deployment: DeploymentResponse, file: Path
) -> str | None:
    """Give the deployment the file's time, unless the UI's was set later.

    Other schedules, and whether any is paused, are left as they are. If the file and the UI
    disagreed, returns a sentence that says which of them stands.
    """
    cron, name = read_schedule(file), f"shotmill_nightly_{deployment.id.hex}"
    record = _Record.model_validate(stored) if (stored := Variable.get(name)) else None
    own = _find_own(deployment.schedules, cron, record)
    in_ui, verdict = _describe([own] if own else []), None
    if own and own.schedule == cron:
        pass
    elif _file_is_later(file, cron, deployment, own, record):
        if own:
            client.update_deployment_schedule(deployment.id, own.id, schedule=cron)
        else:
            new = DeploymentScheduleCreate(schedule=cron)
            (own,) = client.create_deployment_schedules(deployment.id, [new])
        verdict = f"{file} was changed later than the UI, which had {in_ui}. The file stands."
    else:
        in_file = f"{cron.cron} ({cron.timezone})"
        verdict = f"The UI was changed later than {file}, which has {in_file}. The UI stands."
    record = _Record(cron=cron, schedule_id=own.id if own else None)
    Variable.set(name, record.model_dump(mode="json"), overwrite=True)
    return verdict


def describe_schedules(deployment: DeploymentResponse) -> str:
    """When a deployment runs, such as "0 22 * * * (UTC)"."""
    times = _describe(deployment.schedules)
    return f"{times}; the deployment is paused" if deployment.paused else times


def _find_own(
    schedules: list[DeploymentSchedule], cron: CronSchedule, record: _Record | None
) -> DeploymentSchedule | None:
    """The schedule that stands for the file, unless it was deleted in the UI."""
    same = [each for each in schedules if each.schedule == cron]
    if record is None:  # Release 0.2.1 kept no record, and made its schedule before any other.
        candidates = same + sorted(schedules, key=lambda each: str(each.created))
    else:
        candidates = [each for each in schedules if each.id == record.schedule_id]
        candidates += same + [each for each in schedules if each.schedule == record.cron]
    return candidates[0] if candidates else None


def _file_is_later(
    file: Path,
    cron: CronSchedule,
    deployment: DeploymentResponse,
    own: DeploymentSchedule | None,
    record: _Record | None,
) -> bool:
    """Whether the file's time was set after the UI's. Clocks decide only if both have changed."""
    if record and record.cron == cron:
        return False
    if record and own and record.cron == own.schedule:
        return True
    edited = datetime.fromtimestamp(file.stat().st_mtime, UTC)
    times = [each.updated for each in ([own] if own else deployment.schedules)]
    return all(time is None or time < edited for time in times or [deployment.updated])


def _describe(schedules: list[DeploymentSchedule]) -> str:
    texts = []
    for each in schedules:
        rule = each.schedule.model_dump()
        when = rule.get("cron") or rule.get("rrule") or f"every {rule.get('interval')}"
        texts.append(f"{when} ({rule.get('timezone') or 'UTC'}{'' if each.active else ', paused'})")
    return " and ".join(texts) or "no schedule"
