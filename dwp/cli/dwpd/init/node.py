"""The recipes for JavaScript."""

from collections.abc import Sequence

from dwp.cli.dwpd.init.project import Project
from dwp.cli.dwpd.init.recipe import EVERY_FILE, Recipe

_MANIFEST = "package.json"
_LOCKS = {
    "pnpm": ["pnpm-lock.yaml"],
    "yarn": ["yarn.lock"],
    "npm": ["npm-shrinkwrap.json", "package-lock.json"],
}
_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml")
_NEEDS_INSTALLING = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")
_RUN_BY_INSTALL = ("preinstall", "install", "postinstall", "prepare")


def manager_of(project: Project) -> str | None:
    if not project.has(_MANIFEST):
        return None
    locked = (manager for manager, locks in _LOCKS.items() if project.has(*locks))
    return _declared(project)[0] or next(locked, "npm")


def npm(project: Project) -> Recipe:
    install = "npm ci" if project.has(*_LOCKS["npm"]) else "npm install --no-package-lock"
    return _recipe(project, "npm", install, relock="npm install --package-lock-only --ignore-scripts")


def pnpm(project: Project) -> Recipe:
    install = "pnpm install " + ("--frozen-lockfile" if project.has(*_LOCKS["pnpm"]) else "--no-lockfile")
    relock = "pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts"
    return _recipe(project, "pnpm", install, relock=relock)


def yarn(project: Project) -> Recipe:
    is_locked, version = project.has("yarn.lock"), _declared(project)[1]
    if version.startswith("1.") or not (version or project.has(".yarnrc.yml")):
        install = "yarn install " + ("--frozen-lockfile" if is_locked else "--no-lockfile")
        return _recipe(project, "yarn", install, relock="yarn install --ignore-scripts")
    litter = ["/.pnp.*", "/.yarn/install-state.gz", "/.yarn/unplugged/", *["/yarn.lock"] * (not is_locked)]
    install = "yarn install " + ("--immutable" if is_locked else "--no-immutable")
    return _recipe(project, "yarn", install, relock="yarn install --mode update-lockfile", litter=litter)


def _declared(project: Project) -> tuple[str, str]:
    """The name and version in `packageManager`, which may be empty."""
    name, _, version = str(project.table(_MANIFEST).get("packageManager", "")).partition("@")
    return name, version


def _recipe(
    project: Project, manager: str, install: str, *, relock: str, litter: Sequence[str] = ()
) -> Recipe:
    manifest, scripts = project.table(_MANIFEST), project.table(_MANIFEST, "scripts")
    locks = [each for each in _LOCKS[manager] if project.has(each)][:1]
    needs_install = any(map(manifest.get, _NEEDS_INSTALLING)) or project.has("pnpm-workspace.yaml")
    inputs = [f"*{_MANIFEST}", *locks, *filter(project.has, _SETTINGS)]
    test = str(scripts.get("test") or "")
    is_placeholder = not test.strip() or "no test specified" in test
    once = "CI=true " * ("react-scripts" in test)  # Or it watches the files for ever.
    return Recipe(
        setup=[install] if needs_install else [],
        setup_inputs=[EVERY_FILE] if any(map(scripts.get, _RUN_BY_INSTALL)) else inputs,
        check=[] if is_placeholder else [f"{once}{manager} test"],
        regenerate=dict.fromkeys(locks, relock),
        litter=["node_modules/", *litter],
        minds_hidden_folders=not is_placeholder and _sends_files_with_express(project),
    )


def _sends_files_with_express(project: Project) -> bool:
    """These two calls answer 404 to an absolute path of which any part begins with a dot."""
    return project.mentions('"express"', f"*{_MANIFEST}") and project.mentions(
        r"\.(sendFile|download)\(", "*.js", "*.cjs", "*.mjs", "*.ts"
    )
