"""Setting up a farm's home: its choices, and what it had spent if it comes back on another computer."""

from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from leafcoop.config import Unit
from leafcoop.network.enrolment import Invitation, fingerprint
from leafcoop.network.farm import choices
from leafcoop.network.farm.home import LEDGER, POLICY, FarmHome
from leafcoop.network.farm.policy import Policy, change_policy, read_policy, write_template
from leafcoop.network.spending import SignedSpending, Spending
from leafcoop.privacy.ledger import WEAK_EPSILON, Ledger

_KEPT_LIMITS = {"budget", "unit", "delta", "min_cohort", "colluders", "own_epsilon"}


def set_up(home: FarmHome, invitation: Invitation, chosen: dict[str, Any]) -> list[str]:
    """Returns what the user must be told."""
    path, is_new = home.path / POLICY, not home.identity.enrolled
    write_template(path)
    policy = read_policy(path)
    ledger = Ledger(home.path / LEDGER, policy)
    has_ledger, said = ledger.releases() > 0, []  # a fault in the policy or the ledger should show now
    lets_others_go_on = not invitation.returning
    if is_new and (back := invitation.returning):
        record = back.spending if back.spending and back.spending.key in back.former_keys else None
        if record:
            restore(ledger, record.spending)
            limits = _stricter(record.spending.limits, policy)
            chosen, lets_others_go_on = limits | chosen, record.spending.limits.get("if_gone") == "accept"
            said.append(
                f"What this farm had spent until {record.spending.time:%Y-%m-%d} is restored, from a record "
                f"signed by its earlier key, {fingerprint(record.key)}. Settings taken from it: "
                f"{', '.join(f'{name}={value}' for name, value in limits.items()) or 'none'}. Set its "
                "encoders, trusted_farms and other permissions again."
            )
        elif back.took_part and not has_ledger:
            ledger.restore({None: 0})
            said.append(
                "The hub has no record of what this farm has spent, so it counts as without limit, and a "
                f"budget would refuse every run. If you have a backup, copy its {LEDGER} to {home.path}."
            )
    wants_hiding = (
        "wait" in (chosen.get("on_change"), policy.on_change) or policy.written_changed_cohort is False
    )
    if is_new and lets_others_go_on and not has_ledger and policy.if_gone is None and not wants_hiding:
        chosen = {"if_gone": "accept"} | chosen
    policy = change_policy(path, chosen) if chosen else policy
    if policy.sponsor_only:
        said.append("This member only sponsors phones. `leafcoop farm sponsor NAME` adds one.")
    elif policy.budget is None and (is_new or chosen or policy.if_gone is None):
        terms = policy.terms(noised=False)
        said += choices.told(terms.on_change, terms.if_gone)
    return said


def signed_spending(home: FarmHome, ledger: Ledger) -> SignedSpending:
    limits = ledger.limits.model_dump(include=_KEPT_LIMITS, exclude_unset=True, exclude_none=True)
    choice = ledger.limits.model_dump(
        include={"on_change", "if_gone", "allow_changed_cohort"}, exclude_unset=True
    )
    spending = Spending.model_validate(
        {
            "farm": home.identity.name,
            "time": datetime.now(UTC).replace(microsecond=0),
            "costs": {unit or "exact": cost for unit, cost in ledger.costs().items()},
            "limits": limits | {name: value for name, value in choice.items() if value is not None},
        }
    )
    return SignedSpending.of(spending, home.signing_key)


def restore(ledger: Ledger, spending: Spending) -> bool:
    costs: dict[Unit | None, float] = {
        None if unit == "exact" else unit: cost for unit, cost in spending.costs.items()
    }
    return ledger.restore(costs)


def _stricter(limits: dict[str, Any], policy: Policy) -> dict[str, Any]:
    """The hub says whose key signed the record, so it may not loosen a default or overrule the user."""
    default = Policy()
    is_stricter = {
        "budget": lambda value: True,
        "unit": lambda value: True,
        "delta": lambda value: value <= default.delta,
        "min_cohort": lambda value: value >= default.min_cohort,
        "colluders": lambda value: True,
        "own_epsilon": lambda value: value <= default.own_epsilon,
        "on_change": lambda value: value != "accept",
        "if_gone": lambda value: value != "accept",
        "allow_changed_cohort": lambda value: not value,
    }
    try:
        typed = Policy.model_validate({name: limits[name] for name in limits.keys() & is_stricter.keys()})
    except ValidationError:
        return {}
    given = typed.model_dump(include=typed.model_fields_set - policy.model_fields_set)
    if "budget" in given:  # a larger one would excuse changes of farms that a farm with none refuses
        given["budget"] = min(given["budget"], WEAK_EPSILON)
    return {name: value for name, value in given.items() if is_stricter[name](value)}
