"""A stand-in for bd 1.3, which the tests cannot install. Run as a script, it is the program.

It has only the commands that Gemba uses. Each rule names where github.com/gastownhall/beads has it.
"""

import csv
import json
import os
import sys
import time
from datetime import datetime
from pathlib import Path

LEASE_SECONDS = 300  # DefaultLeaseTTL, internal/storage/issueops/lease.go
FIELDS = {name: name for name in ("title", "description", "design", "notes", "priority")}
FIELDS |= {"acceptance": "acceptance_criteria", "type": "issue_type", "defer": "defer_until"}


class Bd:
    def __init__(self, options, words):
        self.file = Path(os.environ.get("BEADS_DIR", ".beads")) / "embeddeddolt/stand-in.json"
        empty = {"issues": {}, "leases": {}, "config": {}, "clock": 0}
        self.data = json.loads(self.file.read_text()) if self.file.exists() else empty
        self.issues, self.leases = self.data["issues"], self.data["leases"]
        self.options, self.words = options, words
        self.actor = self.option("actor") or "the user"
        self.now = time.time() + self.data["clock"]

    def option(self, name):
        return self.options.get(name, [None])[-1]

    def listed(self, name):
        return [cell for row in csv.reader(self.options.get(name, [])) for cell in row]

    @property
    def issue(self):
        return self.issues.get(self.words[-1]) or sys.exit(f"issue {self.words[-1]} not found")

    def do_init(self):
        """The database is made when it is saved."""

    def do_export(self):
        for issue in self.issues.values():
            print(json.dumps({name: value for name, value in issue.items() if value != ""}))

    def do_import(self):
        for issue in map(json.loads, Path(self.words[0]).read_text().splitlines()):
            # `bd import --help`: only a strictly newer row counts, and its lists are merged in.
            had = self.issues.get(issue["id"], {})
            if had and issue.get("updated_at", "")[:19] <= had.get("updated_at", "")[:19]:
                continue
            edges = [*had.get("dependencies", []), *issue.get("dependencies", [])]
            merged = {"dependencies": list({e["depends_on_id"]: e for e in edges}.values())}
            self.issues[issue["id"]] = {"status": "open"} | issue | merged

    def do_create(self):
        parent = self.option("parent")
        siblings = [name for name in self.issues if name.startswith(f"{parent}.")]
        name = f"{parent}.{len(siblings) + 1}" if parent else f"app-{len(self.issues) + 1}"
        edges = [(each, "blocks") for each in self.listed("deps")]
        edges += [(parent, "parent-child")] if parent else []
        self.issues[name] = {
            "id": name,
            "title": self.option("title"),
            "description": sys.stdin.read() if self.option("body-file") else "",
            "status": "open",
            "issue_type": self.option("type"),
            "priority": int(self.option("priority")),
            "labels": self.listed("labels"),
            "dependencies": [{"depends_on_id": other, "type": kind} for other, kind in edges],
        }
        print(name)

    def do_update(self):
        issue, holder = self.issue, self.issue.get("assignee")
        if issue.get("is_template"):  # NotTemplate, internal/validation/issue.go
            sys.exit(f"cannot modify template {issue['id']}: templates are read-only")
        if "claim" in self.options:  # internal/storage/issueops/claim.go
            if holder not in (None, "", self.actor) or not self.is_open(issue):
                sys.exit(f"issue not claimable: status {issue['status']}")
            issue.update(status="in_progress", assignee=self.actor)
            self.leases[issue["id"]] = self.now + LEASE_SECONDS
            return
        for name, field in FIELDS.items():
            if name in self.options:
                issue[field] = self.option(name)
        if self.option("body-file"):
            issue["description"] = sys.stdin.read()
        labels = [*issue.get("labels", []), *self.listed("add-label")]
        issue["labels"] = [each for each in labels if each not in self.listed("remove-label")]
        status = self.option("status") or issue["status"]
        assignee = self.options.get("assignee", [holder or ""])[-1]
        # AssigneeNotStolen, internal/validation/issue.go
        if issue["status"] == "in_progress" and holder not in (None, "", self.actor, assignee):
            sys.exit(f'cannot reassign {issue["id"]}: held by "{holder}" (in_progress)')
        # ManageLeaseOnUpdate, internal/storage/issueops/update.go
        if (status, assignee) != (issue["status"], holder):
            self.leases.pop(issue["id"], None)
        issue.update(status=status, assignee=assignee, closed_at="")

    def do_close(self):
        if self.issue.get("assignee") not in (None, "", self.actor) and "force" not in self.options:
            sys.exit("cannot close: it has another assignee")  # AssigneeMatches, as above
        self.issue.update(status="closed", closed_at="now", close_reason=self.option("reason"))
        self.leases.pop(self.issue["id"], None)

    def do_dep(self):
        verb, name, other = self.words
        issue = self.issues[name]
        edges = [each for each in issue.get("dependencies", []) if each["depends_on_id"] != other]
        added = [{"depends_on_id": other, "type": self.option("type")}] if verb == "add" else []
        issue["dependencies"] = edges + added

    def do_comments(self):
        text = Path(self.option("file")).read_text()
        self.issue.setdefault("comments", []).append({"text": text})

    def do_heartbeat(self):
        """cmd/bd/heartbeat.go: only the holder may."""
        if (self.issue["status"], self.issue.get("assignee")) != ("in_progress", self.actor):
            sys.exit(f"heartbeat {self.issue['id']}: not the holder")
        self.leases[self.issue["id"]] = self.now + LEASE_SECONDS

    def do_reclaim(self):
        """ReclaimExpiredLeasesInTx, internal/storage/issueops/lease.go"""
        for name in [name for name, end in self.leases.items() if end < self.now]:
            self.issues[name].update(status="open", assignee="")
            del self.leases[name]

    def do_ready(self):
        for issue in self.issues.values():  # WakeExpiredDefersInTx
            if issue["status"] == "deferred" and issue.get("defer_until") and self.is_due(issue):
                issue.update(status="open", defer_until="")
        print(json.dumps([issue for issue in self.issues.values() if self.is_ready(issue)]))

    def do_config(self):
        verb, key, *value = self.words
        if verb == "get":
            print(json.dumps({"key": key, "value": self.data["config"].get(key, "app")}))
        else:
            self.data["config"][key] = value[0]

    def do_wait(self):
        """Not bd's own: move the stand-in's clock on."""
        self.data["clock"] += int(self.words[0])

    def is_open(self, issue):
        """readyStatusClause, internal/storage/sqlbuild/ready.go"""
        custom = self.data["config"].get("status.custom", "").split(",")
        return issue["status"] == "open" or f"{issue['status']}:active" in custom

    def is_due(self, issue):
        until = issue.get("defer_until")
        return not until or datetime.fromisoformat(until).timestamp() <= self.now

    def is_ready(self, issue):
        for edge in issue.get("dependencies", []):
            target, other = edge["depends_on_id"], self.issues.get(edge["depends_on_id"])
            if target.startswith("external:"):  # Pull request 4753. The key is the stand-in's.
                if target not in self.data["config"].get("shipped", ""):
                    return False
            elif edge["type"] == "blocks" and other["status"] != "closed":
                return False
            elif edge["type"] == "parent-child":  # deferredParentConds, in ready.go
                undated = other["status"] == "deferred" and not other.get("defer_until")
                if undated or not self.is_due(other):
                    return False
        return self.is_open(issue) and self.is_due(issue)


def main(command, *arguments):
    options, words = {}, []
    for index, argument in enumerate(arguments):
        if argument == "--":
            words += arguments[index + 1 :]
            break
        if argument.startswith("--"):
            name, _, value = argument[2:].partition("=")
            options.setdefault(name, []).append(value)
        else:
            words.append(argument)
    bd = Bd(options, words)
    if not bd.file.exists() and command not in ("init", "import"):  # cmd/bd/main.go
        sys.exit("Error: no beads database found")
    getattr(bd, f"do_{command}")()
    bd.file.parent.mkdir(exist_ok=True)
    bd.file.write_text(json.dumps(bd.data))


if __name__ == "__main__":
    main(*sys.argv[1:])
