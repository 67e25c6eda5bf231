import ctypes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuplan_engine.devices import pdh
from gpuplan_engine.schema.devices import Client

CARD, BUILT_IN = 0x1D6F4, 0x1_0000_A001
LOCAL = [
    ("pid_4242_luid_0x00000000_0x0001d6f4_phys_0", 6000),
    ("pid_4242_luid_0x00000000_0x0001D6F4_phys_1", 500),
    ("pid_4242_luid_0x00000001_0x0000a001_phys_0", 77),
    ("pid_900_luid_0x00000000_0x0001d6f4_phys_0#1", 30),
    ("pid_8_luid_0x00000000_0x0001d6f4_phys_0", 0),
    ("luid_0x00000000_0x0001d6f4_phys_0", 9),
    ("_Total", 9),
]
NON_LOCAL = [("pid_4242_luid_0x00000000_0x0001d6f4_phys_0", 1200)]
PARSED = {CARD: {4242: (6500, 1200), 900: (30, None), 8: (0, None)}, BUILT_IN: {4242: (77, None)}}


def test_rows_are_summed_by_adapter_and_pid():
    assert pdh.parse(LOCAL, NON_LOCAL) == PARSED


@given(st.lists(st.tuples(st.text() | st.from_regex(r"pid_\d+_luid_0x\w+_0x\w+"), st.integers())))
def test_other_rows_change_nothing(rows):
    assert pdh.parse(LOCAL + rows, NON_LOCAL) == PARSED


def test_a_card_is_found_by_its_address_or_not_at_all():
    places = {CARD: (0x2A, 0), BUILT_IN: (0, 2)}
    assert pdh.of_card(PARSED, "0000:2a:00.0", places.get) == PARSED[CARD]
    assert pdh.of_card(PARSED, "0000:01:00.0", places.get) is None
    assert pdh.of_card(PARSED, "0000:2a:00.0", lambda _: (0x2A, 0)) is None


def test_sizes_join_the_drivers_list():
    clients = [Client(pid=pid, memory_bytes=None, kind="compute") for pid in (4242, 7)]
    joined = pdh.with_sizes(clients, pdh.parse(LOCAL, NON_LOCAL)[CARD])
    found = [(c.pid, c.memory_bytes, c.shared_bytes) for c in joined]
    assert found == [(4242, 6500, 1200), (7, None, None), (900, 30, None)]


class Library:
    """Answers as pdh.dll is documented to, with items of 24 bytes."""

    def __init__(self, adding=0):
        self.adding, self.paths, self.closed, self.names = adding, [], False, []

    def PdhOpenQueryW(self, *_):
        return 0

    PdhCollectQueryData = PdhOpenQueryW

    def PdhCloseQuery(self, _):
        self.closed = True

    def PdhAddEnglishCounterW(self, query, path, data, counter):
        self.paths.append(path.value)
        counter._obj.value = len(self.paths)
        return self.adding

    def PdhGetFormattedCounterArrayW(self, counter, form, size, count, buffer):
        rows = [(*row, 0) for row in (LOCAL if counter.value == 1 else NON_LOCAL)]
        rows.append(("pid_1_luid_0x0_0x1_phys_0", 5, 0xC0000BC6))  # no valid data
        size._obj.value, count._obj.value = 24 * len(rows), len(rows)
        if buffer is None:
            return ctypes.c_int32(0x800007D2).value
        words = ctypes.cast(buffer, ctypes.POINTER(ctypes.c_uint64))
        for place, (name, value, status) in enumerate(rows):
            self.names.append(ctypes.create_unicode_buffer(name))
            for offset, word in enumerate((ctypes.addressof(self.names[-1]), status, value)):
                words[3 * place + offset] = word
        return 0


def test_the_counters_are_read_in_english_and_a_missing_one_is_an_error():
    library = Library()
    assert pdh.Counters(library).read() == PARSED
    assert library.paths[1] == r"\GPU Process Memory(*)\Non Local Usage"
    broken = Library(adding=ctypes.c_int32(0xC0000BB9).value)
    with pytest.raises(OSError, match="0xC0000BB9"):
        pdh.Counters(broken)
    assert broken.closed


def test_elsewhere_it_is_unknown():
    assert pdh.process_memory("0000:01:00.0") is None
