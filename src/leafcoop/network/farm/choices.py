"""What a farm is told and asked when it enrols, in plain words."""

WHY = (
    "A farm sends sums of its photos, and the hub sees only the total over all farms. But when a farm joins "
    "or leaves, the hub can subtract one total from another, and is left with that farm's own sums. They "
    "show how many photos it has of each class, roughly what they look like, and whether a given photo is "
    "among them."
)
ON_CHANGE = {
    "accept": "It takes part at once, and accepts that the hub may work out its sums.",
    "noise": "It adds noise of its own, which hides each photo. The model then learns much less from it.",
    "wait": "If it would join alone, it waits until enough farms join together. It still gets the model.",
}
IF_GONE = {
    "accept": "If it vanishes and the hub shuts it out, the others go on, and its sums may show.",
    "wait": "If it vanishes, its sums stay hidden, and the others can go on only with noise.",
}
ON_LEAVING = {
    "accept": "The others go on, and the hub may then work out this farm's sums.",
    "wait": "Its sums stay hidden, and the others can go on only with noise.",
}


def told(on_change: str, if_gone: str) -> list[str]:
    others = " or ".join(f"on_change={name}" for name in ON_CHANGE if name != on_change)
    other = next(name for name in IF_GONE if name != if_gone)
    return [
        WHY,
        f"This farm's choice is '{on_change}'. {ON_CHANGE[on_change]} {IF_GONE[if_gone]}",
        f"To choose otherwise, give `leafcoop farm set` {others}, and if_gone={other}.",
    ]
