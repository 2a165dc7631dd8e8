//! Trees as plain maps, written to storage and read back with none of the agent's code.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fmt, fs,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::bucket::{Bucket, Object};

const SECOND: i128 = 1_000_000_000;

/// Its names, from the top.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name(pub(super) Vec<Vec<u8>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Directory,
    File,
    Symlink,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Node {
    pub(super) of: Type,
    /// A file's contents, or a link's target.
    pub(super) text: String,
    pub(super) mode: u32,
    /// In nanoseconds.
    pub(super) time: i128,
    /// The inode, or an object's ETag. It is ignored when the node is written.
    pub(super) id: u64,
    pub(super) names: u64,
}

pub(super) type Tree = BTreeMap<Name, Node>;

pub(super) enum Place {
    Disk(PathBuf),
    /// With a prefix.
    Bucket(Bucket, String),
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&spanlease_model::inert(self.bytes()))
    }
}

impl Name {
    pub(super) fn of(path: &[u8]) -> Self {
        Self(path.split(|&byte| byte == b'/').map(Vec::from).collect())
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        self.0.join(&b'/')
    }

    pub(super) fn ancestors(&self) -> impl Iterator<Item = Self> {
        (1..self.0.len()).map(|len| Self(self.0[..len].into()))
    }

    pub(super) fn is_below(&self, directory: &Self) -> bool {
        self != directory && self.0.starts_with(&directory.0)
    }
}

impl Node {
    pub(super) fn new(of: Type, text: &str, mode: u32, time: i128) -> Self {
        Self { of, text: text.into(), mode: if of == Type::Symlink { 0o777 } else { mode }, time, id: 0, names: 1 }
    }

    pub(super) fn file(text: &str) -> Self {
        Self::new(Type::File, text, 0o644, 0)
    }

    pub(super) fn looks(&self) -> (Type, &str, u32, i128) {
        (self.of, &self.text, self.mode, self.time)
    }
}

fn key_of(name: &Name) -> String {
    let spell = |byte: u8| format!("\u{201b}{byte:02X}");
    let valid = |text: &str| {
        text.chars().map(|c| if c == '\n' || c == '\\' { spell(c as u8) } else { c.into() }).collect::<String>()
    };
    name.bytes()
        .utf8_chunks()
        .map(|it| valid(it.valid()) + &it.invalid().iter().copied().map(spell).collect::<String>())
        .collect()
}

fn name_of(key: &str) -> Name {
    let mut pieces = key.split('\u{201b}');
    let first = pieces.next().unwrap().bytes();
    let unspelt = pieces.flat_map(|it| [u8::from_str_radix(&it[..2], 16).unwrap()].into_iter().chain(it[2..].bytes()));
    Name::of(&first.chain(unspelt).collect::<Vec<_>>())
}

fn read_below(directory: &Path, at: &[Vec<u8>], tree: &mut Tree) {
    for entry in fs::read_dir(directory).into_iter().flatten().map(Result::unwrap) {
        let (name, stat) = (Name([at, &[entry.file_name().into_vec()]].concat()), entry.metadata().unwrap());
        let (of, text) = match stat.file_type() {
            kind if kind.is_dir() => (Type::Directory, String::new()),
            kind if kind.is_symlink() => (Type::Symlink, fs::read_link(entry.path()).unwrap().display().to_string()),
            _ => (Type::File, fs::read_to_string(entry.path()).unwrap()),
        };
        if of == Type::Directory {
            read_below(&entry.path(), &name.0, tree);
        }
        let (time, names) = (
            i128::from(stat.mtime()) * SECOND + i128::from(stat.mtime_nsec()),
            if stat.is_dir() { 1 } else { stat.nlink() },
        );
        tree.insert(name, Node { id: stat.ino(), names, ..Node::new(of, &text, stat.mode() & 0o7777, time) });
    }
}

impl Place {
    pub(super) fn on_disk(&self, name: &Name) -> Option<PathBuf> {
        if let Self::Disk(top) = self { Some(top.join(OsStr::from_bytes(&name.bytes()))) } else { None }
    }

    pub(super) fn is_disk(&self) -> bool {
        matches!(self, Self::Disk(_))
    }

    /// A file that is there is rewritten in place.
    pub(super) fn put(&self, name: &Name, node: &Node) {
        match (self, self.on_disk(name)) {
            (_, Some(path)) => {
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                if path.is_symlink() || node.of == Type::Symlink {
                    let _ = fs::remove_file(&path);
                }
                match node.of {
                    Type::Directory => fs::create_dir_all(&path),
                    Type::File => fs::write(&path, &node.text)
                        .and(fs::set_permissions(&path, fs::Permissions::from_mode(node.mode))),
                    Type::Symlink => symlink(&node.text, &path),
                }
                .unwrap();
                let time = Timespec {
                    tv_sec: node.time.div_euclid(SECOND) as i64,
                    tv_nsec: node.time.rem_euclid(SECOND) as i64,
                };
                let times = Timestamps { last_access: time, last_modification: time };
                rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
            }
            (Self::Bucket(bucket, prefix), _) if node.of != Type::Directory => {
                let (sign, time) = (if node.time < 0 { "-" } else { "" }, node.time.abs());
                let mode = node.mode | if node.of == Type::Symlink { 0o120_000 } else { 0o100_000 };
                let metadata = [
                    ("mtime", format!("{sign}{}.{:09}", time / SECOND, time % SECOND)),
                    ("spanlease-mode", format!("{mode:o}")),
                ];
                let metadata = metadata.map(|(name, value)| (name.to_owned(), value)).into();
                let object = Object { bytes: node.text.clone().into(), metadata, tag: rand::random() };
                bucket.0.lock().insert(format!("{prefix}{}", key_of(name)), object);
            }
            _ => {}
        }
    }

    pub(super) fn write_bytes(&self, name: &str, bytes: &[u8]) {
        match self {
            Self::Disk(top) => fs::create_dir_all(top).and(fs::write(top.join(name), bytes)).unwrap(),
            Self::Bucket(bucket, prefix) => {
                let object = Object { bytes: bytes.into(), metadata: BTreeMap::new(), tag: rand::random() };
                bucket.0.lock().insert(format!("{prefix}{name}"), object);
            }
        }
    }

    pub(super) fn remove(&self, name: &Name) {
        match self {
            Self::Disk(_) => drop(fs::remove_file(self.on_disk(name).unwrap())),
            Self::Bucket(bucket, prefix) => drop(bucket.0.lock().remove(&format!("{prefix}{}", key_of(name)))),
        }
    }

    /// All that is there, staging and probes included. A bucket has the directories that its keys imply.
    pub(super) fn read(&self) -> Tree {
        let mut tree = Tree::new();
        let Self::Bucket(bucket, prefix) = self else {
            read_below(&self.on_disk(&Name(Vec::new())).unwrap(), &[], &mut tree);
            return tree;
        };
        for (key, Object { bytes, metadata, tag }) in bucket.0.lock().iter() {
            let Some(name) = key.strip_prefix(prefix).map(name_of) else { continue };
            let mode = u32::from_str_radix(&metadata["spanlease-mode"], 8).unwrap();
            let of = if mode & 0o170_000 == 0o120_000 { Type::Symlink } else { Type::File };
            let time = metadata["mtime"].replace('.', "").parse().unwrap();
            for directory in name.ancestors() {
                let known = tree.entry(directory).or_insert(Node::new(Type::Directory, "", 0, 0));
                assert_eq!(known.of, Type::Directory, "{name:?} is below an object");
            }
            tree.insert(name, Node { id: *tag, ..Node::new(of, str::from_utf8(bytes).unwrap(), mode & 0o7777, time) });
        }
        tree
    }
}
