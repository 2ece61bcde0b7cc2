use super::*;
use kafka_protocol::messages::{self, ApiKey, ApiVersionsResponse, MetadataRequest, MetadataResponse};

#[test]
fn headers_of_every_api_and_version_parse() {
    let rng = &mut Rng::with_seed(1);
    for api_key in ApiKey::iter() {
        for version in api_key.valid_versions().min..=api_key.valid_versions().max + 1 {
            let header_version = api_key.request_header_version(version);
            let sent = messages::RequestHeader::default()
                .with_request_api_key(api_key as i16)
                .with_request_api_version(version)
                .with_correlation_id(rng.i32(..))
                .with_client_id(maybe(rng, text))
                .with_unknown_tagged_fields(unknown_tags(rng, header_version >= 2));
            let bytes = encoded(&sent, header_version);
            let client_id = sent.client_id.as_deref().map(str::as_bytes);
            let expected = RequestHeader { api_key, version, correlation_id: sent.correlation_id, client_id };
            assert_eq!(RequestHeader::parse(&[&bytes[..], b"body"].concat()), Ok((expected, &b"body"[..])));
            check_damage(rng, &bytes, |bytes| RequestHeader::parse(bytes).is_ok());
        }
    }
}

#[test]
fn a_client_id_need_not_be_text_but_the_key_must_be_known() {
    let (header, _) = RequestHeader::parse(&[0, 3, 0, 1, 0, 0, 0, 9, 0, 1, 0xff]).unwrap();
    assert_eq!(header.client_id, Some(&[0xff][..]));
    assert_eq!(RequestHeader::parse(&[0x7f, 0, 0, 1, 0, 0, 0, 9, 0, 0]), Err(ProtocolError::UnknownApi(0x7f00)));
}

#[test]
fn cold_responses_get_size_and_header() {
    for version in [0, 3] {
        let mut out = vec![9];
        encode_response(&mut out, 5, version, &ApiVersionsResponse::default()).unwrap();
        assert_eq!(out[1..], reference_frame(5, version, &ApiVersionsResponse::default()));
    }
    let mut out = vec![9];
    encode_response(&mut out, 5, 12, &MetadataResponse::default()).unwrap();
    assert_eq!(out[1..], reference_frame(5, 12, &MetadataResponse::default()));
    out.truncate(1);
    assert!(encode_response(&mut out, 5, 99, &MetadataResponse::default()).is_err());
    assert_eq!(out, [9]);
}

#[test]
fn cold_requests_decode_or_fail() {
    let request = MetadataRequest::default().with_topics(None);
    assert_eq!(decode_request(encoded(&request, 9).into(), 9), Ok(request));
    assert!(decode_request::<MetadataRequest>(Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]), 1).is_err());
}
