//! A share, as curl sees it.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, os::unix::fs::symlink, process::Command};

use super::*;

struct Share {
    cluster: Cluster,
    reservation: String,
    url: String,
    token: String,
}

#[derive(Debug)]
struct Reply {
    status: u16,
    head: String,
    body: Vec<u8>,
}

impl Reply {
    fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

impl Share {
    /// Of `hq:/data`, which has 4 MB in `big`.
    fn new(cluster: Cluster, terms: &str) -> Self {
        let cluster = cluster.allowing_loopback();
        write_noise(&cluster.path("hq-root/data/big"), 4_000_000);
        let (reservation, address) = (cluster.reserve(&format!("--for 1h --wait {terms}")), cluster.socket(2, 7200));
        cluster.tenant(&format!("share {reservation} hq:/data --listen aidc={address} --token-out token")).exits(0);
        let token = fs::read_to_string(cluster.path("token")).unwrap().trim().into();
        Self { cluster, reservation, url: format!("http://{address}"), token }
    }

    fn file(&self, name: &str) -> std::path::PathBuf {
        self.cluster.path("hq-root/data").join(name)
    }

    fn get(&self, path: &str, flags: &[&str]) -> Reply {
        self.get_as_anybody(path, &[&["--oauth2-bearer", &self.token], flags].concat())
    }

    fn get_as_anybody(&self, path: &str, flags: &[&str]) -> Reply {
        let mut curl = Command::new("curl");
        let output = curl
            .args(["-sSi", "--noproxy", "*", "--path-as-is"])
            .args(flags)
            .arg(self.url.clone() + path)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let end = output.stdout.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        let head = String::from_utf8(output.stdout[..end].into()).unwrap();
        Reply { status: head[9..12].parse().unwrap(), head, body: output.stdout[end + 4..].into() }
    }

    fn range(&self, first: usize, last: usize) -> Reply {
        self.get("/big", &["-r", &format!("{first}-{last}")])
    }
}

#[test]
fn files_come_whole_in_ranges_and_on_conditions() {
    let share = Share::new(Cluster::direct(400), "--rate 200Mbit/s");
    let (big, whole) = (fs::read(share.file("big")).unwrap(), share.get("/big", &[]));
    assert!(whole.status == 200 && whole.body == big);
    let (head, tag) = (share.get("/big", &["-I"]), whole.header("etag"));
    assert_eq!(
        [head.header("content-length"), head.header("etag"), head.header("accept-ranges")],
        ["4000000", tag, "bytes"]
    );

    for (asked, part) in [
        ("5-9", 5..10),
        ("3999990-", 3_999_990..4_000_000),
        ("-7", 3_999_993..4_000_000),
        ("-9999999", 0..4_000_000),
        ("3999999-99999999999999999999999", 3_999_999..4_000_000),
    ] {
        let reply = share.get("/big", &["-H", &format!("Range: bytes={asked}")]);
        assert_eq!(reply.header("content-range"), format!("bytes {}-{}/4000000", part.start, part.end - 1));
        assert!(reply.status == 206 && reply.body == big[part], "{asked}");
    }
    let past = share.get("/big", &["-r", "4000000-"]);
    assert_eq!((past.status, past.header("content-range")), (416, "bytes */4000000"));
    for (header, status, len) in [
        (format!("If-None-Match: {tag}"), 304, 0),
        (format!("If-Modified-Since: {}", whole.header("last-modified")), 304, 0),
        ("If-Match: \"other\"".into(), 412, 0),
        (format!("If-Range: {tag}"), 206, 10),
        ("If-Range: \"other\"".into(), 200, 4_000_000),
    ] {
        let reply = share.get("/big", &["-r", "0-9", "-H", &header]);
        assert_eq!((reply.status, reply.body.len()), (status, len), "{header}");
    }
    assert_eq!(share.get("/big", &["-r", "0-1,5-6"]).body.len(), 4_000_000);
    fs::write(share.file("empty"), "").unwrap();
    assert_eq!((share.get("/empty", &[]).status, share.get("/empty", &[]).body.len()), (200, 0));

    for method in ["PUT", "DELETE", "POST"] {
        assert_eq!(share.get("/big", &["-X", method]).status, 405);
    }
    assert!(fs::read(share.file("big")).unwrap() == big);
    assert_eq!(names_in(&share.cluster.path("aidc-root")), [""; 0]);
    assert_eq!(names_in(&share.cluster.path("aidc-agent")), ["agent.json", "grants.json", "lock"]);
}

#[test]
fn nothing_outside_the_directory_is_served_and_every_name_stays_text() {
    let share = Share::new(Cluster::direct(100), "--rate 50Mbit/s");
    fs::write(share.cluster.path("hq-root/private"), "canary").unwrap();
    fs::create_dir(share.file("sub dir")).unwrap();
    let odd = [b"<b>\"x\"&?#%.txt".as_slice(), b"caf\xe9\n"];
    odd.iter().for_each(|name| fs::write(share.file("sub dir").join(OsStr::from_bytes(name)), name).unwrap());
    for (name, target) in [
        ("out", "../private"),
        ("up", ".."),
        ("absolute", "/etc/passwd"),
        ("loop", "loop"),
        ("alias", "sub dir/../big"),
    ] {
        symlink(target, share.file(name)).unwrap();
    }
    run(Command::new("mkfifo").arg(share.file("fifo"))).exits(0);

    for path in [
        "/../private",
        "/%2e%2e/private",
        "/..%2fprivate",
        "/out",
        "/up/private",
        "/absolute",
        "/loop",
        "/fifo",
        "/big/",
        "/big/x",
        "/a%00",
        "/nothing",
    ] {
        let reply = share.get(path, &[]);
        assert!([400, 403, 404].contains(&reply.status) && !reply.text().contains("canary"), "{path}: {reply:?}");
    }
    assert_eq!(share.get("/alias", &[]).body.len(), 4_000_000);

    let links = |path: &str| {
        let page = share.get(path, &[]).text();
        assert!(!page.contains("<b>"), "{page}");
        page.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(links("/"), ["alias", "big", "sub%20dir/"]);
    let moved = share.get("//sub%20dir", &[]);
    assert_eq!((moved.status, moved.header("location")), (301, "/sub%20dir/"));
    assert_eq!(
        links("/sub%20dir/").iter().map(|link| share.get(&format!("/sub%20dir/{link}"), &[]).body).collect::<Vec<_>>(),
        odd
    );

    fs::create_dir(share.file("many")).unwrap();
    (0..21_000).for_each(|index| fs::write(share.file(&format!("many/{index}")), "").unwrap());
    let listing = share.get("/many/", &["-H", "Accept: application/jsonl"]).text();
    let names = listing
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["name"].as_str().unwrap().parse().unwrap());
    assert!(names.collect::<std::collections::BTreeSet<u32>>().into_iter().eq(0..21_000));
}

#[test]
fn every_share_needs_its_token() {
    let share = Share::new(Cluster::direct(100), "--rate 50Mbit/s");
    let token = share.token.clone();
    for path in ["/big", "/", "/nothing"] {
        for flags in [&[][..], &["--oauth2-bearer", "wrong"]] {
            assert_eq!(share.get_as_anybody(path, flags).status, 401);
        }
    }
    assert_eq!(share.get("/", &[]).status, 200);
    assert_eq!(share.get_as_anybody("/", &["-u", &format!("anyone:{token}")]).status, 200);

    // A reservation for tomorrow, so that nothing listens off loopback.
    let Share { mut cluster, .. } = share;
    cluster.start_agent("aidc", "--allow-net 192.0.2.0/24");
    let id = cluster.reserve(&format!("--rate 10Mbit/s --for 1h --start {}", crate::reservations::tomorrow(0)));
    let open =
        cluster.tenant(&format!("share {id} hq:/data --listen aidc=192.0.2.1:7200 --no-wait --json")).exits(0).json();
    assert!(open["requires_token"] == true && open["token"].as_str().is_some_and(|other| other != token));
}

#[test]
fn a_sequential_reader_is_read_ahead_for_and_never_gets_a_mix_of_versions() {
    let share = Share::new(Cluster::with_lab(&controlled(&TWINS)), "--rate 50Mbit/s --protect");
    let carried = || ["north", "south"].map(|link| share.cluster.link(link).forward.offered_bytes).iter().sum::<u64>();
    let (old, start) = (fs::read(share.file("big")).unwrap(), carried());
    let first = share.range(0, 9_999);
    assert!(share.range(10_000, 19_999).body == old[10_000..20_000]);
    wait_until("the read-ahead", || carried() > start + 1_000_000);
    assert!(share.range(25_000, 29_999).body == old[25_000..30_000]);

    let new = noise(4_000_000);
    fs::write(share.file("big"), &new).unwrap();
    let mut offset = 30_000;
    wait_until("the new version", || {
        let reply = share.range(offset, offset + 99);
        let is_new = reply.header("etag") != first.header("etag");
        assert!(reply.body == [&old, &new][usize::from(is_new)][offset..offset + 100]);
        offset += 100;
        is_new
    });

    // A cut in mid-body goes unnoticed, and a change in mid-body is an error.
    write_noise(&share.file("huge"), 60_000_000);
    let request = |path: &str| {
        let mut stream = connect(share.url[7..].parse().unwrap());
        let head = format!("Host: localhost\r\nAuthorization: Bearer {}\r\nConnection: close", share.token);
        stream.write_all(format!("GET {path} HTTP/1.1\r\n{head}\r\n\r\n").as_bytes()).unwrap();
        stream.read_exact(&mut [0; 1000]).unwrap();
        stream
    };
    let (mut stream, mut rest) = (request("/big"), Vec::new());
    share.cluster.cut("north", true);
    stream.read_to_end(&mut rest).unwrap();
    assert!(rest.ends_with(&new[1000..]));
    let stream = request("/huge");
    fs::File::options().write(true).open(share.file("huge")).unwrap().write_all(b"changed").unwrap();
    assert!(assert_reset(&stream).len() < 50_000_000);
    assert_eq!(share.cluster.show(&share.reservation)["services"][0]["state"], "active");
}

#[test]
fn a_share_comes_back_after_either_agent_is_killed_and_stores_nothing_where_it_is_served() {
    let mut share = Share::new(Cluster::direct(100), "--rate 50Mbit/s");
    let big = fs::read(share.file("big")).unwrap();
    for name in ["hq", "aidc"] {
        share.cluster.agent(name).kill();
        // A file that outgrows the limit ends the agent, and its log is a file too.
        fs::remove_file(share.cluster.path(&format!("{name}.log"))).unwrap();
        let (agent, mut limited) =
            (share.cluster.agent_command(name, &share.cluster.allow_net()), Command::new("prlimit"));
        limited.arg("--fsize=100000").arg(BINARY).args(agent.get_args()).current_dir(share.cluster.dir.path());
        share.cluster.start_agent_as(name, limited);
        wait_until("the share", || !is_refused(share.cluster.socket(2, 7200)) && share.range(0, 9).status == 206);
        assert!(share.get("/big", &[]).body == big);
    }
}

#[test]
fn links_out_of_a_share_are_counted_or_followed_within_the_root_and_partitions_keep_their_names() {
    let mut share = Share::new(Cluster::direct(100), "--rate 50Mbit/s");
    let cluster = &share.cluster;
    write_noise(&share.file("lang=en/part"), 1);
    assert_contains(share.get("/", &[]).text(), "href=\"lang=en/\"");
    fs::write(cluster.path("hq-root/blob"), "weights").and(fs::write(cluster.path("secret"), "no")).unwrap();
    std::os::unix::fs::symlink("../blob", share.file("model")).unwrap();
    std::os::unix::fs::symlink("../../secret", share.file("escape")).unwrap();
    let line = |port| {
        format!("share {} hq:/data --listen aidc={} --token-out token", share.reservation, cluster.socket(2, port))
    };
    assert_contains(cluster.tenant(&line(7201)).exits(0).stdout, "left out, 2 of them; --links outside");
    cluster.tenant(&(line(7202) + " --links outside")).exits(0);
    share.url = format!("http://{}", cluster.socket(2, 7202));
    share.token = fs::read_to_string(cluster.path("token")).unwrap().trim().into();
    assert_eq!(share.get("/model", &[]).text(), "weights");
    assert!(["/escape", "/../blob", "/%2e%2e/blob"].iter().all(|path| share.get(path, &[]).status >= 400));
}
