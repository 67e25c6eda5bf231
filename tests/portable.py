"""The portable part of the suite: every test but those named here. conftest.py applies it.

A pattern is a test's id below tests/, without its parameters unless it has brackets; `*` is any
text. Tests on the rig or in a pseudo-terminal skip by themselves: see rigging.py.
"""

import ctypes
import functools
import os
import re
import sys
import tempfile

ONLY_ON_LINUX = {
    "reads /proc, or needs Linux's lifeline": """
        engine/monitor/test_owners.py::*
        engine/jobs/test_workers.py::test_a_worker_that_holds_the_gil_dies_with_its_parent
    """,
    "its scripts share one import of torch by forking": """
        engine/worker/scripts/test_script_endings.py::*
        engine/worker/scripts/test_script_habits.py::*
        engine/worker/scripts/test_script_libraries.py::*
        engine/worker/scripts/test_script_runs.py::*
    """,
}
NOT_ON_WINDOWS = {
    "forks, or sends a POSIX signal": """
        engine/agent/test_faults.py::*
        engine/agent/test_processes.py::test_one_run_applied_four_times_at_once
        engine/agent/test_processes.py::test_two_runs_on_one_file_at_once
        engine/agent/test_processes.py::test_killed_while_the_test_runs
        engine/agent/test_processes.py::test_under_nohup_a_closed_terminal_stops_nothing
        engine/agent/test_processes.py::test_a_reader_can_leave_an_interrupted_run_alone
        engine/agent/test_processes.py::test_an_apply_that_waited_for_one_that_died_recovers_it
        engine/agent/test_processes.py::test_nothing_outlives_the_command
        engine/agent/test_processes.py::test_the_time_limit_kills_the_tree_and_rolls_back
        tui/app/test_review_runs.py::test_a_closed_terminal_ends_with_the_original
    """,
    "needs POSIX owners, modes or named pipes": """
        engine/agent/test_files.py::test_mode_and_owner
        engine/agent/test_files.py::test_what_cannot_be_kept_is_refused
        engine/agent/test_files.py::test_a_named_pipe_is_refused_at_once
        engine/review/test_analyze_command.py::test_links_pipes_and_huge_files_stop_nothing
        engine/weights/test_safetensors.py::test_what_is_no_file_is_never_opened
    """,
    "needs a pseudo-terminal": """
        tui/present/test_agent.py::test_a_terminal_asks_for_the_phrase_*
    """,
    "needs sh, or Linux's file system": """
        engine/doctor/test_readings.py::test_the_kernel_names_cards_slots_and_versions
        engine/doctor/test_readings.py::test_an_environment_is_asked_for_its_path_*
        engine/doctor/test_readings.py::test_comfyuis_python_is_found_and_not_run
        engine/plan/test_launchers.py::test_bash_passes_on_the_words_and_runs_nothing_else
        engine/worker/guards/test_overlay.py::test_a_huge_file_is_never_copied
        engine/worker/guards/test_overlay.py::test_what_goes_round_the_replaced_functions_*
        engine/worker/guards/test_overlay.py::test_other_programs_cannot_change_files
        engine/worker/guards/test_overlay.py::test_linux_itself_stops_native_code
    """,
    "Windows does not let a working folder be deleted": """
        tui/app/test_carrying.py::test_a_job_is_kept_once_the_working_folder_has_gone
    """,
    "is about the other systems": """
        engine/devices/test_pdh.py::test_elsewhere_it_is_unknown
        tui/app/test_picker.py::test_a_path_is_read_as_the_commands_read_it
    """,
    "needs a file name that Windows refuses": """
        engine/agent/test_files.py::test_bytes_outside_the_edit['nnnn*]
        engine/cli/test_input.py::test_a_file_that_really_has_such_a_name_wins
        engine/review/test_analyze_command.py::test_git_applies_the_diff
        tui/present/test_agent.py::test_names_stay_text
        engine/serving/test_refusals.py::test_a_path_with_control_characters_is_not_pasted
    """,
}
NOT_UNDER_WINE = {
    "needs git, which the Wine set-up lacks": """
        engine/review/test_patch_properties.py::test_git_applies_every_diff_byte_for_byte
    """,
    "Wine does not say which process listens on a port": """
        engine/profiling/test_watching.py::test_a_run_is_stored_with_its_own_peak_*
        engine/profiling/test_watching.py::test_a_peak_*
        engine/profiling/test_watching.py::test_a_queue_too_large_to_read_leaves_the_history
        engine/profiling/test_watching.py::test_a_run_that_cannot_be_stored_is_still_reported
        engine/profiling/test_watching.py::test_a_restart_loses_its_job_*
        engine/profiling/test_watching.py::test_the_servers_clock_may_be_wrong
    """,
    "Wine lets a folder replace a file, which the guards refuse": """
        engine/worker/guards/test_overlay.py::test_random_changes_look_as_they_do_on_a_real_copy
    """,
    "Wine cannot store a name that is not Unicode": """
        engine/agent/test_files.py::test_bytes_outside_the_edit['caf*]
    """,
}
NOT_WITHOUT_LINKS = {
    "needs symbolic links, which Wine lacks and Windows grants in developer mode": """
        engine/agent/test_files.py::test_a_link_*
        engine/agent/test_state.py::test_*linked_*
        engine/comfy/test_folders.py::test_links_are_followed_once
        engine/agent/test_trial.py::test_the_copy_is_edited_and_the_original_is_never_touched
    """,
}
TABLES = (ONLY_ON_LINUX, NOT_ON_WINDOWS, NOT_UNDER_WINE, NOT_WITHOUT_LINKS)


def under_wine():
    return sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


def has_links():
    """Wine reports success, and makes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.symlink(folder, link := os.path.join(folder, "link"), target_is_directory=True)
        except OSError:
            return False
        return os.path.islink(link)


def _patterns(*tables):
    """Each as an expression, with its reason."""
    return [
        (re.compile(re.escape(line).replace(r"\*", ".*") + r"(\[.*)?", re.DOTALL), reason)
        for table in tables
        for reason, lines in table.items()
        for line in lines.split()
    ]


@functools.cache
def _here():
    if sys.platform != "win32":
        return [] if sys.platform == "linux" else _patterns(ONLY_ON_LINUX)
    wine, links = NOT_UNDER_WINE if under_wine() else {}, {} if has_links() else NOT_WITHOUT_LINKS
    return _patterns(ONLY_ON_LINUX, NOT_ON_WINDOWS, wine, links)


def why_left_out(test_id):
    name = test_id.removeprefix("tests/")
    return next((reason for pattern, reason in _here() if pattern.fullmatch(name)), None)
