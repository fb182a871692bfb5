"""Checks on a stored model, made before anything is allocated at the sizes that it states."""

from typing import Any

from torch import Tensor

from orl_torch.checks import MAX_NUMBERS, InputError, check_count


def check_stored(stored: dict[str, Any]) -> None:
    """Refuse sizes that the stored values do not bear out, and indices that point outside them."""
    state = stored["state_dict"]
    for name, tensor in state.items():
        held = tensor.untyped_storage().nbytes() if isinstance(tensor, Tensor) else None
        _require(held is None or tensor.numel() <= max(held, MAX_NUMBERS // 16), f"{name} is huge")
    labels = state["_extra_state"]
    states, actions = (
        len(x) if isinstance(x, list) else check_count(name, x)
        for name, x in ((name, labels[name]) for name in ("states", "actions"))
    )
    if len(state["starts"]):  # or else it was never fitted
        _check_counts(state, states, actions)
    _require(states * actions <= 8 * MAX_NUMBERS, "its numbers of states and actions are huge")
    if stored["kind"] == "mlp":
        _check_layers(state, stored["settings"])
    if not stored["kind"].startswith("own_model") and not stored.get("full_rank"):
        _check_table(state, stored["kind"], states)
    if (rewards := labels.get("learned_rewards")) is not None:
        _require(rewards.shape == (states, actions), "its learned rewards do not match the pairs")


def _check_counts(state: dict[str, Any], states: int, actions: int) -> None:
    moves, pairs = len(state["times"]), len(state["visits"])
    shapes = {"transitions": (4, moves), "times": (moves,), "pairs": (3, pairs), "visits": (pairs,)}
    for name, shape in (shapes | {"starts": (states,), "terminal": (states,)}).items():
        _require(
            state[name].shape == shape, f"{name} is {list(state[name].shape)}, not {list(shape)}"
        )
    _require(state["reward_sums"].shape in ((0,), (pairs,)), "reward_sums does not match the pairs")
    for name in ("transitions", "pairs"):
        for index, size in zip(
            state[name], (MAX_NUMBERS, states, actions, states + 1), strict=False
        ):
            _require(
                bool(((index >= 0) & (index < size)).all()), f"{name} points outside the model"
            )


def _check_table(state: dict[str, Any], kind: str, states: int) -> None:
    weight, rows = state["table.weight"], state["table.rows"]
    _require(
        weight.ndim == 1 and weight.shape == rows.shape, "table.weight does not match its rows"
    )
    _require(bool(((rows >= 0) & (rows < len(rows))).all()), "table.rows points outside the table")
    if kind == "tabular":
        _require(len(rows) == len(state["times"]), "table.weight does not match the transitions")
    elif len(rows):
        anchors = int(rows.max()) + 1
        known = state.get("encoder.weights", weight.new_empty(anchors)).shape[-1] == anchors
        fits = len(rows) in (anchors * states, anchors * (states + 1))
        _require(known and fits, "table.weight does not match the anchors and the states")


def _check_layers(state: dict[str, Any], sizes: dict[str, int]) -> None:
    layers = [x.shape for name, x in state.items() if ".net." in name and name.endswith(".weight")]
    _require(len(layers) == sizes["layers"] + 1, "its number of layers is not as stated")
    widths = [sizes["state_dim"] + sizes["action_dim"], *[sizes["hidden"]] * sizes["layers"]]
    stated = list(zip([*widths[1:], sizes["anchors"]], widths, strict=True))
    _require(layers == stated and min(sizes.values()) > 0, "its layers are not of the stated sizes")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise InputError(fault)
