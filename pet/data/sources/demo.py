"""The demo task: made-up support tickets, generated from templates.

A ticket mentions two problems, one settled and one open, and belongs to the team for the open one. Spotting
topic words therefore gets about half right; the rest takes reading the sentence. Train, validation and test
share no problem and no sentence frame.
"""

from collections.abc import Iterator
from functools import partial
from itertools import permutations, product

from pet.data.sources.tables import Record, Source, Table
from pet.system.randomness import permutation

_ROWS = {"train": 2400, "validation": 300, "test": 600}

_PROBLEMS = {
    "train": {
        "account": [
            "I could not log in",
            "my password was rejected",
            "my account got locked",
            "the sign-in code never worked",
            "my username disappeared",
            "someone changed my profile email",
            "the password reset link expired",
            "the site kept logging me out",
            "my login was blocked",
            "my account was suspended",
        ],
        "billing": [
            "I was charged twice",
            "the invoice had the wrong total",
            "my credit card was declined",
            "a strange fee appeared on my bill",
            "the refund was too small",
            "the discount was left off the price",
            "my payment failed",
            "the tax on the receipt was wrong",
            "you took too much money",
            "the monthly charge went up",
        ],
        "delivery": [
            "the parcel was late",
            "the courier went to the wrong address",
            "my package got lost in the mail",
            "the tracking page showed no movement",
            "the driver missed the delivery slot",
            "the shipment was stuck at the depot",
            "my order never arrived",
            "shipping took three weeks",
            "the box was dropped at another house",
            "the delivery van did not come",
        ],
        "product": [
            "the screen was cracked",
            "the battery would not hold power",
            "the motor made a grinding noise",
            "the handle snapped off",
            "the device kept overheating",
            "the kettle leaked",
            "a button was broken",
            "the speaker produced no sound",
            "the machine would not switch on",
            "the lid was bent",
        ],
    },
    "validation": {
        "account": [
            "my user profile was disabled",
            "the login page refused me",
            "I lost my account password",
        ],
        "billing": ["I paid more than the listed price", "the bill was too high", "my card was overcharged"],
        "delivery": ["the mail carrier lost it", "the package came a month late", "nothing was delivered"],
        "product": ["the lamp flickered", "the fan blade broke", "the display went black"],
    },
    "test": {
        "account": [
            "I was unable to sign in",
            "a stranger got into my account",
            "my new password was not accepted",
            "my login details stopped being recognised",
        ],
        "billing": [
            "an extra payment left my bank",
            "I was billed for a cancelled plan",
            "the amount invoiced was double",
            "the coupon did not lower the cost",
        ],
        "delivery": [
            "the postman left it in the wrong street",
            "my parcel was held up in transit",
            "the goods were shipped to another town",
            "the courier failed to turn up",
        ],
        "product": [
            "the blender gave off smoke",
            "the hinge came loose",
            "the headphones crackled",
            "the glass panel shattered",
        ],
    },
}

_FRAMES = {
    "train": [
        "Last month {settled}, which you fixed, but today {open}.",
        "Today {open}. Last month {settled}, but that was solved.",
        "Thanks for helping when {settled}. Sadly, now {open}.",
        "Please help, {open}. You were great when {settled}.",
        "It is no longer a problem that {settled}; my complaint is that {open}.",
        "My complaint is that {open}, not that {settled}.",
        "This morning {open}, just after you resolved the case where {settled}.",
        "Ignore my old message that {settled}. The real trouble is that {open}.",
        "I need support because {open}. Never mind that {settled}.",
        "A year ago {settled}, and that is all settled. This time {open}.",
        "Urgent: {open}. Earlier {settled}, but that is fine now.",
        "I don't mind that {settled}, but I am upset that {open}.",
    ],
    "validation": [
        "In spring {settled}, and you repaired that. Yesterday {open}.",
        "I am annoyed that {open}. It is fine that {settled}.",
        "Forget that {settled}; what matters is that {open}.",
        "Just now {open}, although you solved it when {settled}.",
    ],
    "test": [
        "Back in May {settled}, which got sorted out. Tonight {open}.",
        "Can you look into why {open}? It no longer matters that {settled}.",
        "You already dealt with the time {settled}, yet this week {open}.",
        "What bothers me is that {open}; I forgive you that {settled}.",
        "I am not writing because {settled}. I am writing because {open}.",
        "A moment ago {open}, and long ago {settled}, which is resolved.",
    ],
}


def demo_source() -> Source:
    tables = {split: Table(f"demo {split}", partial(_records, split)) for split in _ROWS}
    return Source("pet's demo templates", tables, official=False)


def _records(split: str) -> Iterator[Record]:
    problems = _PROBLEMS[split]
    tickets = [
        {"text": frame.format(open=still_open, settled=settled), "label": team}
        for team, other_team in permutations(problems, 2)
        for still_open, settled, frame in product(problems[team], problems[other_team], _FRAMES[split])
    ]
    for number in permutation(len(tickets), "demo", split)[: _ROWS[split]]:
        yield Record(f"demo {split}", tickets[number])
