"""What a remote and its forge said."""

from dataclasses import dataclass, field

from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.publishing.forges.contract import Access, Forge, Review
from gemba_tasks.scm.remotes import Remote


@dataclass
class RemoteHealth:
    """Each part is an answer, or the error that kept it from being known."""

    remote: Remote | None
    forge: Forge | None
    heads: dict[str, str] | GembaError
    access: Access | GembaError
    reviews: dict[str, Review | GembaError | None] = field(default_factory=dict)

    @classmethod
    def unknown(cls, remote: Remote | None, why: GembaError) -> "RemoteHealth":
        return cls(remote, None, why, why)

    @property
    def review_remote(self) -> str:
        """The remote whose repository takes the reviews."""
        forked = isinstance(self.access, Access) and self.access.target != self.access.repository
        return self.remote.name if self.remote and not forked else "upstream"

    @property
    def passing_faults(self) -> list[TransientError]:
        """Those of the forge."""
        parts = (self.access, *self.reviews.values())
        return [part for part in parts if isinstance(part, TransientError)]

    def review(self, branch: str | None) -> Review | GembaError | None:
        if isinstance(self.access, GembaError):
            return self.access
        return self.reviews.get(branch or "")
