fn main() {
    // The migrations are compiled in, and cargo would not otherwise notice a new one.
    println!("cargo:rerun-if-changed=../migrations");
}
