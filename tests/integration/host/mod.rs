//! `penstock doctor` and `penstock tune`. Every run of `tune` is on a made-up `/proc` and `/sys`.

mod doctor;
mod machine;
mod tune;
