"""Projects, the trust in their settings, and the models and skills that they can use."""

from typing import Annotated, Any, Literal

from msgspec import Struct

from synapse.contract.wire.request import Id, Limit, Offset, Permission, ProjectRequest, Request, SessionRequest, text


class Project(Struct):
    """A registered folder."""

    project_id: str
    workspace_name: str | None
    git_branch: str | None
    workspace_path: str


class ProjectPage(Struct):
    """A page of projects."""

    projects: list[Project]
    next_offset: int | None
    total: int


class ListProjects(Request[ProjectPage]):
    """List projects, oldest first."""

    method = "project.list"
    needs = Permission.PROJECT_READ
    limit: Limit = 50
    offset: Offset = 0


class ProjectSummary(Struct):
    """What a caller that may read a project's runs is told of the project."""

    project_id: str
    created_at_ms: int
    workspace_path: str | None  # This is null unless the caller also holds `project.read`.


class ProjectSummaries(Struct):
    """A page of project summaries."""

    projects: list[ProjectSummary]
    next_offset: int | None


class SummariseProjects(Request[ProjectSummaries]):
    """The projects whose runs the caller may read."""

    method = "project.summaries"
    route = "GET /projects"
    needs = Permission.RUN_READ
    limit: Limit = 50
    offset: Offset = 0


class RegisterProject(Request[Project]):
    """Make a folder a project. The same folder always gives the same id."""

    method = "project.register"
    spans_projects = True
    needs = Permission.PROJECT_WRITE
    workspace_path: Annotated[str, text(max_bytes=4096)]


class Trust(Struct):
    """What a project's settings ask for, and whether the user has agreed to it."""

    requested: dict[str, Any]  # These settings of the project take effect only with trust.
    fingerprint: str
    trusted: bool


class GetTrust(ProjectRequest[Trust]):
    """Get what the project's settings ask to be trusted with."""

    method = "project.trust.get"
    needs = Permission.PROJECT_READ


class SetTrust(ProjectRequest[Trust]):
    """Trust exactly the settings that have this fingerprint. With null, trust none."""

    method = "project.trust.set"
    needs = Permission.PROJECT_WRITE
    fingerprint: Id | None


class ModelInfo(Struct):
    """A model that a run can use."""

    alias: str
    model: str
    provider: str | None
    base_url: str | None
    context_window: int | None
    has_api_key: bool
    is_default: bool
    reasoning_effort: str | None = None
    image_input: str = "auto"
    extra: dict[str, Any] = {}


class Models(Struct):
    """The models that a project can use, and the alias of its default."""

    default: str
    models: list[ModelInfo]
    thinking_levels: list[str] = []


class ListModels(SessionRequest[Models]):
    """List the models of the session's project."""

    method = "models.list"
    needs = Permission.PROJECT_READ


class Skill(Struct, frozen=True):
    """An Agent Skill: instructions that the model reads when a task fits their description."""

    name: str
    description: str
    path: str
    source: Literal["user", "project"]


class Skills(Struct):
    """The skills that were found."""

    skills: list[Skill]
    problems: list[str]  # Each says why a skill was left out.


class ListSkills(Request[Skills]):
    """List the user's Agent Skills, together with those of a project if one is named."""

    method = "skills.list"
    needs = Permission.PROJECT_READ
    project_id: Annotated[str, text(max_bytes=128)] | None = None

    @property
    def project(self) -> str | None:
        return self.project_id
