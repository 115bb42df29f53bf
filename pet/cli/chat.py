"""Talk to a run that generates text. An empty line starts afresh, and Ctrl-D ends the talk."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from pet.cli.arguments import RunParser, decisions_of, opened
from pet.errors import UserError
from pet.tasks import WritingTask
from pet.terminal.console import err, out
from pet.terminal.progress import working_on


def chat(arguments: Sequence[str]) -> None:
    parser = RunParser("chat", __doc__)
    parser.add_argument(
        "--system", metavar="TEXT", help="a system message, for a run that was trained on chats"
    )
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help="the longest reply; 512 by default")
    parser.add_sampling()
    parsed = parser.parse_intermixed_args(arguments)
    run, decisions = opened(parsed), decisions_of(parsed)
    if not isinstance(task := run.tasks[0], WritingTask):
        raise UserError(f"{run.path} generates no text. Use `pet predict`.")
    decisions.check(task)
    has_turns = bool(getattr(task.settings, "chat", False))
    if parsed.system and not has_turns:
        raise UserError(f"{run.path} was trained without a chat template, so it has no --system. Drop it.")
    with working_on("Loading"):
        from pet.shipping.trained import TrainedModel

        model = TrainedModel(run, parsed.device)
    run.search_with(None, parsed.max_new_tokens or model.longest_reply)
    model.take_longer_rows()
    if sys.stdin.isatty():
        memory = "An empty line starts afresh" if has_turns else "Each line is answered on its own"
        err.print(f"{memory}, and Ctrl-D ends the talk.", style="dim")

    opening = [{"role": "system", "content": parsed.system}] if parsed.system else []
    messages = [*opening]
    for turn, line in enumerate(_lines()):
        if not line.strip():
            messages = [*opening]
            continue
        messages.append({"role": "user", "content": task.prompted(line)})
        own = replace(decisions, seed=(decisions.seed or 0) + turn) if decisions.sampling else decisions
        with working_on(""):
            [reply] = model.predict([[*messages] if has_turns else line], **vars(own))
        out.print("".join(c if c.isprintable() or c in "\n\t" else " " for c in reply["prediction"]))
        if "cut_off" in reply:
            err.print("The reply was cut off. --max-new-tokens allows a longer one.", style="dim")
        if reply["prediction"]:
            messages.append({"role": "assistant", "content": reply["prediction"]})
        else:
            messages.pop()


def _lines() -> Iterator[str]:
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - Importing it gives `input` its line editing and history.
    with suppress(EOFError):
        while True:
            yield input("> " if sys.stdin.isatty() else "")
