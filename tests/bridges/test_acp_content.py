"""Unified diffs as the pairs of old and new text that editors draw."""

from hypothesis import assume, given
from hypothesis import strategies as st

from synapse.bridges.acp.content import first_changed_line, hunks
from synapse.workspace.files.diffs import unified

LINES = st.sampled_from(["", "a", "+b", "-c", " d\r", "@@ -1,1 +1,1 @@", "\\ No newline at end of file"])
SHORT_FILES = st.lists(LINES, max_size=3).map("\n".join)  # One hunk holds all of such a file.


@given(SHORT_FILES, SHORT_FILES)
def test_a_hunk_gives_back_both_sides(old, new):
    assume(old != new)
    [hunk] = hunks("/f", unified("f", old.encode(), new.encode()))
    assert hunk.old_text == old
    assert hunk.new_text == new


def test_distant_changes_are_apart_and_a_cut_is_told():
    middle = b"same\n" * 20
    diff = unified("f", b"top\na\n" + middle + b"b\n", b"top\nA\n" + middle + b"B\n") + "\n[The diff is cut here.]\n"
    first, second, cut = hunks("/f", diff)
    assert first.new_text == "top\nA\n" + "same\n" * 3
    assert second.old_text == "same\n" * 3 + "b\n"
    assert cut.content.text == "[The diff is cut here.]"
    assert first_changed_line(diff) == 2
