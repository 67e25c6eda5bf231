"""Compares two records of promises.py, and says what the later one takes away."""

from collections.abc import Iterator
from typing import Any

Node = dict[str, Any]
_ANY = "anything"


class Shapes:
    """Whether what reads a value of an old schema can read a value of the new one."""

    def __init__(self, old_defs: Node, new_defs: Node) -> None:
        self._old, self._new = old_defs, new_defs
        self._open: set[tuple[int, int]] = set()

    def changes(self, old: Node, new: Node, at: str) -> list[str]:
        before, after = _options(old, self._old), _options(new, self._new)
        if any(_kind(option) == _ANY for option in before):
            return []
        if all("title" in option for option in before):
            return self._results(before, after, at)
        found: list[str] = []
        for option in after:
            like = [each for each in before if _kind(each) == _kind(option)]
            if like:
                nearest = min((self._same_kind(each, option, at) for each in like), key=len)
                found += nearest
            elif _kind(option) == "null":
                found.append(f"{at} can now be null")
            else:
                found.append(
                    f"{at} was {' or '.join(map(_kind, before))}, and can now be {_kind(option)}"
                )
        if not found:
            gone = {*map(_kind, before)} - {*map(_kind, after), "null"}
            found += [f"{at} is no longer {kind}" for kind in sorted(gone)]
        return found

    def _results(self, before: list[Node], after: list[Node], at: str) -> list[str]:
        """Each command line keeps its own result. A new one may have any."""
        now, found = {option.get("title"): option for option in after}, []
        for option in before:
            place = f"{at} of `{option['title']}`"
            kept = now.get(option["title"])
            found += self._same_kind(option, kept, place) if kept else [f"{place} is gone"]
        return found

    def _same_kind(self, old: Node, new: Node, at: str) -> list[str]:
        if (pair := (id(old), id(new))) in self._open:  # a struct within itself
            return []
        self._open.add(pair)
        found = list(self._parts(old, new, at))
        self._open.remove(pair)
        return found

    def _parts(self, old: Node, new: Node, at: str) -> Iterator[str]:
        if "enum" in old and "enum" not in new:
            yield f"{at} no longer lists its values"
        elif "enum" in old:
            yield from (f"{at} is never {v!r} now" for v in old["enum"] if v not in new["enum"])
        for key, shape in old.get("properties", {}).items():
            if key not in new.get("properties", {}):
                yield f"{at}.{key} is gone"
                continue
            if key in old.get("required", ()) and key not in new.get("required", ()):
                yield f"{at}.{key} is no longer required"
            yield from self.changes(shape, new["properties"][key], f"{at}.{key}")
        for branch in ("then", "else"):
            now = new.get(branch, {}).get("required", ())
            was = old.get(branch, {}).get("required", ())
            yield from (f"{at}.{key} is no longer required" for key in was if key not in now)
        for keyword, mark in (("items", "[]"), ("additionalProperties", ".*")):
            if keyword in old:
                yield from self.changes(old[keyword], new.get(keyword, {}), at + mark)
        if len(fixed := old.get("prefixItems", ())) not in (0, len(new.get("prefixItems", ()))):
            yield f"{at} no longer has {len(fixed)} items"
        elif fixed:
            for index, (was, now) in enumerate(zip(fixed, new["prefixItems"], strict=True)):
                yield from self.changes(was, now, f"{at}[{index}]")


def _options(node: Node, defs: Node) -> list[Node]:
    if "$ref" in node:
        return [defs[node["$ref"].rpartition("/")[2]]]
    if "anyOf" in node:
        return [each for option in node["anyOf"] for each in _options(option, defs)]
    if isinstance(node.get("type"), list):
        return [{"type": kind} for kind in node["type"]]
    return [node]


def _kind(node: Node) -> str:
    if "enum" in node:
        names = {str: "string", int: "integer", bool: "boolean", type(None): "null"}
        return " or ".join(sorted({names[type(value)] for value in node["enum"]}))
    return str(node.get("type", _ANY))


def _inputs(old: Node, new: Node, at: str) -> Iterator[str]:
    """Flags or parameters: whatever was accepted still is, and means the same."""
    for name, was in old.items():
        if (now := new.get(name)) is None:
            yield f"{at}: {name} is gone"
            continue
        if (was.get("takes") is None) != (now.get("takes") is None):
            yield f"{at}: {name} {'no longer takes' if 'takes' in was else 'now takes'} a value"
        elif now.get("takes") not in (was.get("takes"), "text"):  # the engine may do the parsing
            yield f"{at}: {name} took {was['takes']}, and now takes {now['takes']}"
        for key in ("choices", "accepts"):
            if key in now and "Any" not in now[key]:
                lost = [value for value in was.get(key, ()) if value not in now[key]]
                yield from (f"{at}: {name} no longer accepts {value}" for value in lost)
        for key in ("default", "position"):
            if key in was and was[key] != now.get(key):
                yield f"{at}: the {key} of {name} was {was[key]}, and is {now.get(key)}"
        if was.get("many") and not now.get("many"):
            yield f"{at}: {name} no longer takes several"
    for name, now in new.items():
        if now.get("required") and not old.get(name, {}).get("required"):
            yield f"{at}: {name} is now required"


def _api(old: Node, new: Node, shapes: Shapes) -> Iterator[str]:
    for name, was in old.items():
        if (now := new.get(name)) is None:
            yield f"api.{name} is gone"
            continue
        yield from _inputs(was.get("parameters", {}), now.get("parameters", {}), f"api.{name}")
        if not set(now.get("returns", ())) <= set(was.get("returns", ())):
            yield f"api.{name} now returns {' or '.join(now['returns'])}"
        lost = [base for base in was.get("bases", ()) if base not in now.get("bases", ())]
        yield from (f"api.{name} is no longer a {base}" for base in lost)
        if "holds" in was:
            yield from shapes.changes(was["holds"], now.get("holds", {}), f"api.{name}")


def broken(old: Node, new: Node) -> list[str]:
    """A sentence for each promise of `old` that `new` does not keep."""
    shapes, found = Shapes(old["$defs"], new["$defs"]), []
    for name, root in old["schemas"].items():
        now = new["schemas"].get(name)
        found += shapes.changes(root, now, name) if now else [f"the schema {name} is gone"]
    for path, flags in old["commands"].items():
        now = new["commands"].get(path)
        found += [f"`{path}` is gone"] if now is None else _inputs(flags, now, path)
    for name, status in old["exit_codes"].items():
        if new["exit_codes"].get(name) != status:
            found.append(f"{name} no longer exits with {status}")
    spelled = {*new["codes"], *new.get("words", ())}
    found += [f"the code {code} is gone" for code in old["codes"] if code not in spelled]
    return [*found, *_api(old["api"], new["api"], shapes)]
