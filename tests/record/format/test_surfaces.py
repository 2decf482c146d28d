from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dwp.record.format.surfaces import SurfaceIndex, covers, overlap, overlaps_all

NAMES = ["a", "b", "ab", "[a]"]
PATHS = ["/".join(names) for depth in (1, 2, 3) for names in product(NAMES, repeat=depth)]
entries = st.lists(st.sampled_from([*NAMES, "*", "**", "?", "a*", "*b", "[!a]", "."]), min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("entry", "inside", "outside"),
    [
        ("src/a.py", ["src/a.py", "./src/a.py"], ["src/a.pyc", "src", "src/A.py", "x/src/a.py"]),
        ("./src//", ["src/a.py", "src/deep/.hidden"], ["src2/a.py", "src/../secret"]),
        (".", ["a", "a/b"], ["../a", "/a"]),
        ("*.md", ["README.md", ".hidden.md"], ["docs/a.md"]),
        ("packages/*/src", ["packages/web/src/a.ts"], ["packages/src/a.ts", "packages/a/b/src/c.ts"]),
        ("src/**/*.py", ["src/a.py", "src/x/y/a.py"], ["src/a.txt", "a.py"]),
        ("v?/[ab].txt", ["v1/a.txt"], ["v10/a.txt", "v1/c.txt"]),
        ("app/[id]/*.tsx", ["app/[id]/page.tsx"], ["app/id/page.tsx"]),
        ("app/[...slug].tsx", ["app/[...slug].tsx"], ["app/slug.tsx"]),
        ("caf\u00e9 menu/", ["cafe\u0301 menu/a"], ["cafe menu/a"]),
        ("../sibling", [], ["sibling", "../sibling"]),
        ("**/a/" * 30 + "b", ["a/" * 60 + "b"], ["a/" * 60 + "c"]),
    ],
)
def test_an_entry_covers_what_it_names_and_what_is_below(entry, inside, outside):
    assert [path for path in inside + outside if covers(["unrelated", entry], path)] == inside


@pytest.mark.parametrize(
    ("a", "b", "meet"),
    [
        ("src/", "./src/a.py", True),
        (".", "a", True),
        ("src/*.py", "src/a.py", True),
        ("src/a*", "src/*.py", True),
        ("**/*.py", "src/", True),
        ("app/[id].tsx", "app/*.tsx", True),
        ("src/a.py", "src/b.py", False),
        ("src", "src2", False),
        ("src/*.py", "src/*.md", False),
        ("src/a*", "src/b*", False),
        ("src/**", "docs/**", False),
        ("*/a.py", "*/b.py", False),
    ],
)
def test_overlap_compares_paths_not_strings(a, b, meet):
    assert overlap([a], [b]) == ((a, b) if meet else None)
    assert bool(overlap([b], [a])) == meet


@given(st.lists(entries.map("/".join), min_size=6, max_size=6))
def test_entries_that_cover_a_common_path_are_never_called_apart(found):
    covered = [{path for path in PATHS if covers([entry], path)} for entry in found]
    index = SurfaceIndex([entry] for entry in found)
    for i, j in product(range(len(found)), repeat=2):
        meets = overlap([found[i]], [found[j]])
        assert meets or not covered[i] & covered[j]
        assert meets or not overlaps_all([found[i]])
        assert index.near([found[i]]) >> j & 1 or not meets


@pytest.mark.parametrize("shape", ["src/*_t{}.py", "packages/*/t{}.py", "t{}/**/*.py", "src/t{}_*.py"])
def test_the_index_rules_out_globs_that_differ_only_after_a_wildcard(shape):
    surfaces = [[shape.format(number), f"t{number}.txt", f"src/t{number}.py"] for number in range(30)]
    index = SurfaceIndex(surfaces)
    assert [index.near(surface) for surface in surfaces] == [1 << number for number in range(30)]
