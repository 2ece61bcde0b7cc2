//! `penstock store`.

use super::*;
use crate::harness::files_under;
use std::{ops::Range, path::Path};

const T: &[&str] = &["--topic", "t", "--partition", "0"];

/// Dumps `t` as segments, checks their names and records, and gives the offsets in them.
#[track_caller]
fn segments(broker: &Broker, arguments: &[&str], status: i32) -> Vec<Vec<i64>> {
    let home = tempfile::tempdir().unwrap();
    let dir = home.path().join("t-0");
    let printed = tool(broker, "dump", &[T, &["--segments", dir.to_str().unwrap()], arguments].concat());
    assert_eq!(printed.status, status, "{}", printed.err);
    assert_eq!(Vec::from_iter(printed.out.lines().map(PathBuf::from)), files_under(&dir));
    let offsets = |path: &PathBuf| {
        let batches = batch::decode(&fs::read(path).unwrap());
        let records = Vec::from_iter(batches.into_iter().flat_map(|batch| batch.records));
        assert!(records.iter().all(|record| record.value.as_deref() == Some(&value(record.offset))));
        assert_eq!(*path, dir.join(format!("{:020}.log", records[0].offset)));
        records.iter().map(|record| record.offset).collect()
    };
    files_under(&dir).iter().map(offsets).collect()
}

fn all(offsets: Range<i64>) -> Vec<i64> {
    offsets.collect()
}

#[test]
fn a_sound_directory_is_listed_verified_and_dumped_without_a_write() {
    let broker = filled(&[]);
    let stamps =
        || Vec::from_iter(broker.files().into_iter().map(|it| (it.metadata().unwrap().modified().unwrap(), it)));
    let before = stamps();

    let Printed { status, out, err } = tool(&broker, "inspect", &[]);
    let row = out.lines().find(|line| line.starts_with("t ")).unwrap_or_else(|| panic!("{out}{err}"));
    let bytes = (batch_at(0).len() * BATCHES as usize).to_string();
    assert_eq!((status, Vec::from_iter(row.split_whitespace())), (0, vec!["t", "0", "0", "0", "0", "100", &bytes]));

    let Printed { status, out, .. } = tool(&broker, "verify", &[]);
    assert!(status == 0 && out.starts_with("101 batches"), "{out}");

    let out = tool(&broker, "dump", &[T, &["--from", "7", "--to", "8"]].concat()).out;
    assert_eq!(Vec::from_iter(out.lines().map(|line| &line[..21])), ["offsets=7-7 records=1", "offsets=8-8 records=1"]);
    let out = tool(&broker, "dump", &["--topic", "other", "--partition", "0", "--records"]).out;
    assert!(out.starts_with("offset=0 ") && out.ends_with(concat!(r#" key=null value="a \"b\"\n""#, "\n")), "{out}");

    assert_eq!(segments(&broker, &[], 0), [all(0..BATCHES)]);
    let split = segments(&broker, &["--from", "30", "--segment-bytes", "2000000"], 0);
    assert_eq!(split, [all(30..79), all(79..BATCHES)]);
    assert_eq!(stamps(), before);
}

#[test]
fn damage_is_named_and_left_out() {
    let broker = filled(&[]);
    let [_, file] = [10, 11].map(|offset| damage_batch(&broker, offset));
    damage_list(&broker, 30);
    let Printed { status, out, .. } = tool(&broker, "verify", &[]);
    let lines = Vec::from_iter(out.lines());
    assert_eq!((status, lines.len()), (3, 3), "{out}");
    assert!(lines[0].starts_with(&format!("t-0: offsets 10 to 11 are damaged in {}", file.display())), "{out}");
    assert!(lines[1].contains("damaged index"), "{out}");
    assert_eq!(segments(&broker, &[], 3), [[all(0..10), all(12..BATCHES)].concat()]);
    assert_eq!(segments(&broker, &["--from", "12"], 0), [all(12..BATCHES)]);
}

#[test]
fn a_store_that_the_broker_refuses_is_salvaged() {
    let mut broker = filled(&[]);
    let lost = BATCHES + 1;
    broker.launch();
    let mut client = broker.client();
    (BATCHES..lost + 2).for_each(|offset| assert_eq!(client.produce("t", 0, batch_at(offset)), Ok(offset)));
    broker.stop();
    damage_frame(&broker, lost);
    assert!(broker.try_launch().unwrap_err().stderr.contains("a frame is unreadable"));

    let Printed { status, out, .. } = tool(&broker, "verify", &[]);
    assert!(status == 3 && out.contains("A broker would not open store-0"), "{out}");
    assert!(out.contains(&format!("t-0: offsets {lost} to {lost} are missing")), "{out}");
    assert_eq!(segments(&broker, &[], 3), [[all(0..lost), vec![lost + 1]].concat()]);
}

#[test]
fn mistakes_are_explained() {
    let mut broker = filled(&[]);
    let refuses = |printed: Printed, status, part: &str| {
        assert!(printed.status == status && printed.err.contains(part), "{}: {}", printed.status, printed.err);
    };
    let dump = |arguments: &[&str]| tool(&broker, "dump", arguments);
    refuses(dump(&["--topic", "nope", "--partition", "0"]), 1, "no topic is known as nope");
    refuses(dump(&["--topic", "t", "--partition", "1"]), 1, "no such replica of t-1");
    refuses(dump(&[T, &["--from", "100"]].concat()), 1, "ends before 100");
    refuses(dump(&[T, &["--segments", "out", "--segment-bytes", "2147483648"]].concat()), 2, "2147483647");
    let inside = broker.data_dir().join("new/out");
    refuses(dump(&[T, &["--segments", inside.to_str().unwrap()]].concat()), 1, "lies in the broker's directory");
    let home = broker.data_dir().parent().unwrap();
    let roundabout = home.join("new/..").join(broker.data_dir().file_name().unwrap()).join("out");
    refuses(dump(&[T, &["--segments", roundabout.to_str().unwrap()]].concat()), 1, "has .. after");
    refuses(dump(&[T, &["--from", "12", "--to", "3"]].concat()), 1, "is above --to");
    let (_, closed) = std::io::pipe().unwrap();
    let mut cut_short = Command::new(env!("CARGO_BIN_EXE_penstock"));
    refuses(run(cut_short.args(["store", "verify"]).arg(broker.data_dir()).stdout(closed)), 1, "Broken pipe");
    refuses(dump(&[T, &["--segments", home.to_str().unwrap()]].concat()), 1, "is not empty");
    let verify = |dir: &Path| run(Command::new(env!("CARGO_BIN_EXE_penstock")).args(["store", "verify"]).arg(dir));
    refuses(verify(home), 1, "not a Penstock directory");
    refuses(verify(&inside), 1, "No such file");

    broker.launch();
    refuses(tool(&broker, "inspect", &[]), 1, "in use by a broker");
}

#[test]
fn without_metadata_topics_go_by_their_ids() {
    let broker = filled(&[]);
    let elsewhere = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::rename(broker.data_dir().join("metadata"), elsewhere.path().join("metadata")).unwrap();
    let Printed { out, err, .. } = tool(&broker, "inspect", &[]);
    assert!(err.contains("--metadata"), "{err}");
    let id = &out.lines().find(|line| line.contains(" 100 ")).unwrap()[..22];
    assert_eq!(tool(&broker, "dump", &["--topic", id, "--partition", "0"]).out.lines().count(), 100);
    let named = tool(&broker, "dump", &[T, &["--metadata", elsewhere.path().to_str().unwrap()]].concat());
    assert_eq!(named.out.lines().count(), 100);
}
