//! Reading entities, values and filters.

use super::*;

#[test]
fn senseless_entities_are_refused() {
    let long = format!("user={}", "x".repeat(513));
    for (text, message) in [
        ("", "needs an entity"),
        ("group=a", "none named 'group'"),
        ("user=a user=b", "user is given more than once"),
        ("ip user", "cannot be combined"),
        ("client-id=", "from 1 to 512 bytes"),
        (&long, "from 1 to 512 bytes"),
        ("ip=localhost", "not an IP address"),
    ] {
        let error = parse_entity(&parts(text)).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn each_quota_takes_its_own_range_on_its_own_kind_of_entity() {
    let takes = |text, key, value| parse_edit(&entity(text), &[(key, Some(value))]).is_ok();
    let values = [-1.0, 0.0, 0.5, 1.0, 3e9, 1e19, f64::INFINITY, f64::NAN];
    let taken = |text, key| values.into_iter().filter(|value| takes(text, key, *value)).collect::<Vec<_>>();
    assert_eq!([taken("user", "producer_byte_rate"), taken("client-id", "consumer_byte_rate")], [[1.0, 3e9]; 2]);
    assert_eq!(
        [taken("user", "request_percentage"), taken("user", "controller_mutation_rate")],
        [[0.5, 1.0, 3e9, 1e19]; 2]
    );
    assert_eq!(taken("ip", "connection_creation_rate"), [1.0]);
    assert!(!takes("ip", "producer_byte_rate", 1.0) && !takes("user", "connection_creation_rate", 1.0));

    let edit = |operations| parse_edit(&entity("user"), operations);
    assert_eq!(edit(&[("nonsense", None), ("request_percentage", None)]), Ok(vec![(RequestTime, None)]));
    let twice = edit(&[("request_percentage", None), ("request_percentage", Some(1.0))]);
    assert_eq!(twice, Err(QuotaError::RepeatedKey("request_percentage".into())));
}

#[test]
fn a_filter_matches_by_name_default_or_type() {
    let all = ["user=ann", "user", "user=ann client-id=app", "client-id=app", "ip"];
    let matching = |components: &[_], is_strict| {
        let filter = Filter::parse(components, is_strict)?;
        Ok(all.into_iter().filter(|text| filter.matches(&entity(text))).collect::<Vec<_>>().join(", "))
    };
    assert_eq!((matching(&[], false), matching(&[], true)), (Ok(all.join(", ")), Ok(String::new())));
    assert_eq!(matching(&[("user", 0, Some("ann"))], false), Ok("user=ann, user=ann client-id=app".into()));
    assert_eq!(matching(&[("user", 1, None)], false), Ok("user".into()));
    assert_eq!(matching(&[("user", 2, None)], true), Ok("user=ann, user".into()));
    assert_eq!(matching(&[("client-id", 2, None), ("user", 2, None)], true), Ok("user=ann client-id=app".into()));
    for component in [("user", 0, None), ("user", 1, Some("ann")), ("user", 2, Some("ann")), ("user", 3, None)] {
        assert_eq!(matching(&[component], false), Err(QuotaError::Match));
    }
}
