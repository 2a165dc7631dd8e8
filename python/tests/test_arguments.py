"""What needs no broker: units, times, the options' names, and the package itself."""

import importlib.metadata
import os
import re
import subprocess
import time
import unittest
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import get_args
from unittest import mock

import spanlease
from spanlease import _arguments, _errors, _units, types


class Units(unittest.TestCase):
    def test_rates(self) -> None:
        for text in ["10Gbps", "10 Gbit/s", "1.25GB/s", "1,25 GB/s", "10000 mbit/s", "10Gb/s", " 10\xa0GBIT/S "]:
            self.assertEqual(_units.bits_per_second(text), 10**10, text)
        for cause, texts in {
            "bits or bytes": ["10G", "10gb", "10GBPS", "10000000"],
            "not a rate": ["1e30", "10 Gfoo"],
            "lies between": ["0Gbit/s", "9" * 400 + "Gbit/s"],
            "positive number": ["-1Gbit/s", ""],
            "thousands": ["1,500 Mbit/s"],
        }.items():
            for text in texts:
                self.assertRaisesRegex(spanlease.InvalidRequest, cause, _units.bits_per_second, text)
        self.assertRaisesRegex(spanlease.InvalidRequest, "bits or bytes", _units.bits_per_second, 10**9)

    def test_sizes(self) -> None:
        sizes = ["10TiB", "1.5 GB", "4096", "2 kbytes"]
        self.assertEqual([_units.byte_count(it) for it in sizes], [10 << 40, 1_500_000_000, 4096, 2000])
        self.assertEqual(_units.byte_count(7), 7)
        for bad in ["10G", "10gb", "10Gb", "0", "1e30", "2EB", -1, True, float("nan")]:
            self.assertRaises(spanlease.InvalidRequest, _units.byte_count, bad)

    def test_durations(self) -> None:
        texts = ["12h", "1h 30m", "1.1h", "2,5 MS", "1d2h", "2 Hours"]
        self.assertEqual([_units.whole_seconds(it) for it in texts], [43_200, 5400, 3960, 1, 93_600, 7200])
        self.assertEqual((_units.seconds(timedelta(minutes=2)), _units.seconds(0.5)), (120, 0.5))
        for bad in ["5", "5M", "", "h", "1h30", "-1h", "3 fortnights", timedelta(-1), float("nan"), True]:
            self.assertRaises(spanlease.InvalidRequest, _units.seconds, bad)

    def test_times(self) -> None:
        self.addCleanup(time.tzset)
        with mock.patch.dict(os.environ, TZ="CET-1CEST,M3.5.0,M10.5.0/3"):
            time.tzset()
            expected = datetime(2027, 1, 31, 5, tzinfo=timezone.utc)
            for text in ["2027-01-31 06:00", "2027-01-31T05:00:00Z", "2027-01-31t07:00+02:00", "2027-01-31 4:00:00-01"]:
                self.assertEqual(_units.timestamp(text), expected.isoformat(), text)
            self.assertEqual(_units.timestamp(expected.astimezone()), expected.isoformat())
            for changing in ["2027-03-28 02:30", "2027-10-31 02:30"]:
                self.assertRaisesRegex(spanlease.InvalidRequest, "clocks change", _units.timestamp, changing)
        for text, day in {"06:00": 31, "Tomorrow at 6:00": 31, "today 06:00": 30}.items():
            self.assertEqual(_units._time_of_text(text, datetime(2027, 1, 30, 22)), datetime(2027, 1, day, 6))
        for bad in ["01/02/2027", "2027-01-31", "25:00", "2027-02-30 06:00", "06:00Z", timedelta(1)]:
            self.assertRaisesRegex(spanlease.InvalidRequest, "not a time", _units.timestamp, bad)
        self.assertRaisesRegex(spanlease.InvalidRequest, "no time zone", _units.timestamp, datetime(2027, 1, 31))


class Package(unittest.TestCase):
    def test_the_types_are_those_of_the_openapi_document(self) -> None:
        done = subprocess.run(["python/generate-types.sh", "--check"], capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_the_wheel_is_typed_and_has_the_version_of_the_binary(self) -> None:
        wheel = importlib.metadata.distribution("spanlease")
        self.assertIn("spanlease/py.typed", map(str, wheel.files or []))
        self.assertIn(f'\nversion = "{wheel.version}"\n', Path("Cargo.toml").read_text())

    def test_every_field_of_a_request_has_an_argument(self) -> None:
        def unreached(declared: type, *bodies: type) -> set[str]:
            reached = {_arguments.CONVERSIONS.get(name, (name,))[0] for name in declared.__annotations__}
            return {name for body in bodies for name in body.__annotations__} - reached

        of_copies = unreached(spanlease.CopyArguments, types.NewTransfer, types.CopyOptions)
        self.assertEqual(of_copies, {"source", "destination", "destinations", "options"})
        of_reservations = unreached(spanlease.ReserveArguments, types.NewReservation)
        self.assertEqual(of_reservations, {"endpoints", "rate_bps", "lease_s", "dry_run"})

    def test_every_error_code_has_the_exit_code_of_the_command_line(self) -> None:
        source = Path("src/exit.rs").read_text()
        numbers = dict(re.findall(r"(\w+) = (\d),", source))
        arms = re.findall(r"((?:\|?\s*Code::\w+\s*)+)=>[\s{]*Self::(\w+)", source)
        exits = {name.lower(): int(numbers[exit]) for names, exit in arms for name in re.findall(r"::(\w+)", names)}
        for code in get_args(types.Code):
            error = _errors.from_failure({"code": code, "detail": ""})
            self.assertEqual(error.exit_code, exits[code.replace("_", "")], code)
