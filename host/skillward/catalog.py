"""The catalog: every skill that was found, set against the policy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from skillward.bindings import Bindings
from skillward.bundled import RESERVED, Unopened, gives_way, has_name, is_bundled, missing_extra
from skillward.discovery import Discovery
from skillward.home import digest
from skillward.offers import Surveyed, Surveyor, under, with_toolsets
from skillward.packages import TOOLS as PACKAGE_TOOLS
from skillward.packages import missing_prerequisites
from skillward.servers import Server
from skillward.skills import Skill
from skillward_plugins.protocol import Load, Source
from skillward_policies.loading import nearest
from skillward_policies.model import Policy, PolicyError


def build_catalog(
    policy: Policy,
    sources: Sequence[Source],
    discovery: Discovery,
    bindings: Bindings,
    survey: Surveyor,
    known: Iterable[str] = (),
) -> list[Skill]:
    """Raises `PolicyError` if the policy names a tool that does not exist, or a skill that never has."""
    skills, unopened = _gather(policy, sources, discovery, bindings, retry_broken=False)
    wanted = {key for key, rules in policy.skills.items() if rules.enabled and not rules.mcp}
    if wanted - {skill.key for skill in skills if skill.details}:
        skills, unopened = _gather(policy, sources, discovery, bindings, retry_broken=True)
    skills = _check_restricted(_settle_clashes(_unshadowed(skills, bindings), policy, bindings), discovery)
    once_known = {*known, *bindings.keys()}
    skills = _check_tool_rules(with_toolsets(skills, policy, survey), policy, once_known) + unopened
    skills += _unaccounted(policy, skills, once_known, sources)
    plugins = [skill for skill in skills if skill.status == "enabled" and not isinstance(skill.source, Server)]
    bindings.remember({skill.key: skill.source.binding for skill in plugins if skill.key and skill.source})
    return sorted(skills, key=lambda skill: skill.name)


def for_agent(enabled: Sequence[Skill], policy: Policy, agent: str) -> list[Skill]:
    """The skills that a profile chooses, under its narrower rules."""
    chosen = [
        skill.profiles[agent]
        if isinstance(skill, Surveyed) and agent in skill.profiles
        else under(skill, policy.rules(skill.key, agent), skill.identity)
        for skill in enabled
        if skill.key in policy.agents[agent].skills
    ]
    return [skill for skill in chosen if skill.rules and skill.rules.enabled and not skill.error]


def _gather(
    policy: Policy, sources: Sequence[Source], discovery: Discovery, bindings: Bindings, retry_broken: bool
) -> tuple[list[Skill], list[Skill]]:
    """The skills that are described; and the built-ins that nothing names, which need not be yet."""
    others = list(_discover(policy, [s for s in sources if not is_bundled(s)], discovery, retry_broken))
    named: list[Source] = []
    unnamed: list[Source] = []
    for source in filter(is_bundled, sources):
        if not gives_way(name := source.title, source, others, policy, bindings):
            (named if name in policy.skills else unnamed).append(source)
            others = [_displaced(skill, name, policy) if has_name(skill, name) else skill for skill in others]

    @cache
    def describe() -> list[Skill]:
        with discovery.apart() as own:
            return list(_discover(policy, unnamed, own, retry_broken=False))

    described = [*_discover(policy, named, discovery, retry_broken), *others]
    return described, [Unopened(source, policy, describe) for source in unnamed]


def _displaced(skill: Skill, name: str, policy: Policy) -> Skill:
    assert skill.source
    fix = f'; if the table is for that one, set source = "{skill.source.binding}" in [skills.{name}] of {policy.label}'
    clash = f'the name "{name}" is claimed by both {_side(skill)} and the built-in {name}'
    return replace(skill, status="broken", error=skill.error or clash + fix * (name not in RESERVED))


def _discover(policy: Policy, sources: Sequence[Source], discovery: Discovery, retry_broken: bool) -> Iterator[Skill]:
    # What shapes every skill's wall, beside its own table.
    setting = digest(policy.wall, policy.plugins, policy.files, policy.secret_files())
    unnamed, ports = policy.rules(), sorted(policy.secret_ports())
    for source, plugin in discovery.usable(sources, retry_broken=retry_broken):
        if plugin.error:
            yield _unloaded(source, plugin.error, policy)
        for details in plugin.skills:
            about = details.about
            key = next((key for key in (about.id, about.name) if key in policy.skills), None)
            rules = policy.rules(key) if key else unnamed
            restricted = rules.restricted_python and source.kind != "builtin" and source.dialect != "markdown"
            skill = Skill(
                about.name,
                "enabled" if key and rules.enabled else "disabled",
                details=details,
                load=Load(source, plugin.fork_safe, restricted, rules.imports),
                key=key,
                notes=(*details.notes, *missing_prerequisites(details, rules)),
            )
            barred = ports if rules.hosts.listen else []
            identity = digest(setting, barred, about.name, key, source.location, source.target, source.stamp)
            yield under(skill, rules, identity)


def _unloaded(source: Source, error: str, policy: Policy) -> Skill:
    name, load = source.title, Load(source, in_template=False)
    key = name if source.kind == "builtin" and name in policy.skills else None
    if (advice := missing_extra(source, error)) and not (key and policy.rules(key).enabled):
        return Skill(name, "disabled", load=load, key=key, notes=(advice,))
    return Skill(name, "broken", advice or error, load=load, key=key)


def _unshadowed(skills: list[Skill], bindings: Bindings) -> list[Skill]:
    """Of two SKILL.md packages with one name, the earlier root's is used; among installed ones, the grant's own."""

    def is_outsider(skill: Skill) -> bool:
        source = skill.source
        return bool(source and source.kind != "path" and skill.key and not bindings.admits(skill.key, source))

    kept: dict[object, Skill] = {}
    for skill in sorted(skills, key=is_outsider):
        first = kept.setdefault(skill.name if skill.is_package else skill, skill)
        if first is not skill and skill.source:
            kept[skill.name] = replace(first, notes=(*first.notes, f"it hides the one in {skill.source.name}"))
    return list(kept.values())


def _settle_clashes(skills: list[Skill], policy: Policy, bindings: Bindings) -> list[Skill]:
    """A contested name stays with its one strongest claimant, so a newcomer cannot break what works."""

    def strength(skill: Skill) -> int:
        assert skill.source
        if skill.source.kind == "builtin":
            return 3
        if skill.status != "enabled" or not skill.key:
            return 0
        return {True: 2, None: 1, False: -1}[bindings.admits(skill.key, skill.source)]

    classes = {(skill.name, skill.source.name) for skill in skills if skill.source and not skill.is_package}
    claims: defaultdict[tuple[str, str], list[Skill]] = defaultdict(list)
    for skill in skills:
        shares_table = skill.is_package and skill.source and (skill.name, skill.source.name) in classes
        if skill.details and not skill.error and not shares_table:
            for name in {skill.name, skill.details.about.id or skill.name}:
                claims["name", name].append(skill)
            for tool in () if skill.is_package else skill.tools:
                claims["tool name", tool.name].append(skill)

    errors = {
        skill: f'the tool name "{name}" is claimed by both {_side(skill)} and the built-in tools for SKILL.md'
        for name in PACKAGE_TOOLS
        for skill in claims.get(("tool name", name), ())
    }
    for (what, name), claimants in claims.items():
        first, *others = sorted(claimants, key=strength, reverse=True)
        for loser in others + [first] * any(strength(other) == strength(first) for other in others):
            rival = others[0] if loser is first else first
            errors.setdefault(loser, f'the {what} "{name}" is claimed by both {_side(loser)} and {_side(rival)}')
    for skill in skills:
        if skill.source and skill.details and not skill.error and strength(skill) < 0:
            errors.setdefault(
                skill,
                f"the grant in skills.{skill.key} belongs to {bindings.source_of(skill.key or '')}, and this is from "
                f'{skill.source.binding}; if that is intended, set source = "{skill.source.binding}" '
                f"in that table of {policy.label}",
            )
    return _broken(skills, errors)


def _side(skill: Skill) -> str:
    assert skill.source
    return f"the built-in {skill.name}" if is_bundled(skill.source) else f"{skill.name} from {skill.source.name}"


def _check_restricted(skills: list[Skill], discovery: Discovery) -> list[Skill]:
    """Only now is it known which plugins are restricted, so only now can their source be held to that."""
    orders = {
        skill: Load(skill.load.source, False, True, skill.load.imports)
        for skill in skills
        if skill.status == "enabled" and skill.load and skill.load.restricted
    }
    plugins = discovery.describe(list(orders.values()), retry_broken=True)
    errors = {skill: plugin.error for skill, plugin in zip(orders, plugins, strict=True) if plugin.error}
    return _broken(skills, errors)


def _broken(skills: list[Skill], errors: dict[Skill, str]) -> list[Skill]:
    return [replace(skill, status="broken", error=errors[skill]) if skill in errors else skill for skill in skills]


def _unaccounted(policy: Policy, skills: list[Skill], once_known: set[str], sources: Sequence[Source]) -> list[Skill]:
    """The policy's tables that no skill answers to. Unless a plugin has gone or broken, one is a mistake."""
    known = {name for skill in skills for name in (skill.key, skill.name) if name}
    unloaded = [s.source.name for s in skills if s.source and s.source.kind != "builtin" and not s.details]
    built_in = {source.title for source in sources if source.kind == "builtin"}
    lost = []
    for key in [key for key, rules in policy.skills.items() if rules.enabled and key not in known]:
        problem = f"no plugin has a skill of this name; {nearest(key, known)}"
        if unloaded:
            problem += f" It may be in one that failed to load: {', '.join(unloaded)}"
        elif key in built_in:
            problem = (
                'the plugin that it is for is not there; install that, or set source = "skillward" for the built-in'
            )
        elif key in once_known:
            problem = "its plugin is no longer there; install it again, or turn the skill off"
        else:
            raise PolicyError(f"{policy.file or policy.label}: skills.{key}: {problem}")
        lost.append(Skill(key, "broken", problem, key=key))
    for skill in skills:
        if skill.key and skill.key != skill.name and skill.name in policy.skills and skill.status != "broken":
            raise PolicyError(f"{policy.label}: skills.{skill.name} and skills.{skill.key} are the same skill")
    return lost


def _check_tool_rules(skills: Sequence[Skill], policy: Policy, once_known: set[str]) -> list[Skill]:
    """A rule for a mistyped tool would leave the real one open.

    A skill that has run before, or has a toolset, may have dropped the tool itself. That must break no other skill.
    """
    tools: defaultdict[str | None, set[str]] = defaultdict(set)
    for skill in skills:
        for form in (skill, *(skill.profiles.values() if isinstance(skill, Surveyed) else ())):
            tools[skill.key].update((tool.key for tool in form.tools), form.details.rejected if form.details else ())
    layers = {"": policy.skills} | {f"agents.{name}.": agent.skills for name, agent in policy.agents.items()}

    def checked(skill: Skill) -> Skill:
        for prefix, tables in layers.items():
            if skill.status == "enabled" and skill.key in tables:
                for key in sorted(tables[skill.key].tools.keys() - tools[skill.key]):
                    place = f"{policy.file or policy.label}: {prefix}skills.{skill.key}.tools.{key}"
                    problem = f"{place}: {skill.name} has no such tool; {nearest(key, tools[skill.key])}"
                    if skill.key not in once_known and not isinstance(skill, Surveyed):
                        raise PolicyError(problem)
                    return replace(skill, status="broken", error=problem)
        return skill

    return list(map(checked, skills))
