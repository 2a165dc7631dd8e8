fn main() {
    // A release has the portal compiled in, and cargo would not otherwise notice a new file. A debug build reads it from disk.
    let release = std::env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_none();
    println!("cargo:rerun-if-changed={}", if release { "../portal/app" } else { "build.rs" });
}
