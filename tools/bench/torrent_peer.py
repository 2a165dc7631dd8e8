"""One BitTorrent peer. usage: make FILE TORRENT | run TORRENT DIRECTORY  PEER...

A peer prints a line when it is ready, connects when a file named `go` appears, and prints another when it has the whole file.
"""

import sys
import time
from pathlib import Path

import libtorrent

PORT = 6881


def make(file: str, torrent: str) -> None:
    files = libtorrent.file_storage()
    libtorrent.add_files(files, file)
    creator = libtorrent.create_torrent(files, 1 << 18)
    libtorrent.set_piece_hashes(creator, str(Path(file).parent))
    Path(torrent).write_bytes(libtorrent.bencode(creator.generate()))


def run(torrent: str, directory: str, *peers: str) -> None:
    off = ["enable_dht", "enable_lsd", "enable_upnp", "enable_natpmp", "enable_outgoing_utp", "enable_incoming_utp"]
    settings = {"listen_interfaces": f"0.0.0.0:{PORT}", "unchoke_slots_limit": -1} | dict.fromkeys(off, False)
    session = libtorrent.session(libtorrent.high_performance_seed() | settings)
    params = libtorrent.load_torrent_file(torrent)
    params.save_path = directory
    handle = session.add_torrent(params)
    states = libtorrent.torrent_status
    while handle.status().state not in (states.downloading, states.seeding) or handle.status().paused:
        time.sleep(0.02)
    print("ready", flush=True)
    while not Path("go").exists():
        time.sleep(0.005)
    for peer in peers:
        handle.connect_peer((peer, PORT))
    while not handle.status().is_seeding:
        time.sleep(0.02)
    print("done", flush=True)
    time.sleep(600)


if sys.argv[1] == "make":
    make(*sys.argv[2:])
else:
    run(*sys.argv[2:])
