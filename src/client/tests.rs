//! The client against a scripted broker on a loopback socket.

use super::*;
use crate::{runtime, types::Offset};
use bytes::{Buf, Bytes};
use kafka_protocol::{
    ResponseError,
    messages::{
        ApiKey, ApiVersionsRequest, ApiVersionsResponse, FetchRequest, FetchResponse, MetadataRequest,
        MetadataResponse, RequestHeader, ResponseHeader,
        api_versions_response::ApiVersion,
        fetch_response::{FetchableTopicResponse, PartitionData},
    },
    protocol::{Encodable, HeaderVersion, Request, decode_request_header_from_buffer},
};
use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

struct Peer(TcpStream);

impl Peer {
    fn receive<R: Request>(&mut self) -> (RequestHeader, R) {
        let mut size = [0; 4];
        self.0.read_exact(&mut size).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.0.read_exact(&mut frame).unwrap();
        let mut frame = Bytes::from(frame);
        let header = decode_request_header_from_buffer(&mut frame).unwrap();
        let request = R::decode(&mut frame, header.request_api_version).unwrap();
        assert_eq!((header.request_api_key, frame.remaining()), (R::KEY, 0));
        (header, request)
    }

    fn answer<T: Encodable + HeaderVersion>(&mut self, request: &RequestHeader, response: T) {
        let (version, mut frame) = (request.request_api_version, Vec::new());
        let header = ResponseHeader::default().with_correlation_id(request.correlation_id);
        header.encode(&mut frame, T::header_version(version)).unwrap();
        response.encode(&mut frame, version).unwrap();
        self.0.write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()).unwrap();
    }
}

/// Runs `client` against a broker that knows Metadata up to 7 and Fetch up to 12, and then follows `script`.
fn converse(timeout: Duration, script: impl FnOnce(&mut Peer) + Send, client: impl AsyncFnOnce(Connection)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut peer = Peer(listener.accept().unwrap().0);
            let (header, _) = peer.receive::<ApiVersionsRequest>();
            let apis = [(ApiKey::Metadata, 7), (ApiKey::Fetch, 12)];
            let apis = apis.map(|(key, max)| ApiVersion::default().with_api_key(key as i16).with_max_version(max));
            peer.answer(&header, ApiVersionsResponse::default().with_api_keys(apis.to_vec()));
            script(&mut peer);
        });
        let options = Options { request_timeout: timeout, ..Options::default() };
        runtime::block_on(async { client(Connection::connect(address, &options).await.unwrap()).await }).unwrap();
    });
}

const LONG: Duration = Duration::from_secs(60);

#[test]
fn requests_overlap_at_the_common_version_and_one_may_be_abandoned() {
    let script = |peer: &mut Peer| {
        let headers = [(); 3].map(|()| peer.receive::<MetadataRequest>().0);
        for (header, number) in headers.iter().zip(0..) {
            assert_eq!(header.request_api_version, 7);
            peer.answer(header, MetadataResponse::default().with_throttle_time_ms(number));
        }
    };
    converse(LONG, script, async |connection| {
        let [first, abandoned, last] = [(); 3].map(|()| connection.send(&MetadataRequest::default()).unwrap());
        drop(abandoned);
        assert_eq!(last.await.unwrap().throttle_time_ms, 2);
        assert_eq!(first.await.unwrap().throttle_time_ms, 0);
        assert!(matches!(connection.version::<ApiVersionsRequest>(), Err(ClientError::Unsupported(..))));
    });
}

#[test]
fn a_time_out_fails_the_whole_connection() {
    let script = |peer: &mut Peer| drop(peer.0.read_to_end(&mut Vec::new()));
    converse(Duration::from_secs(1), script, async |connection| {
        let request = MetadataRequest::default();
        let (first, second) = (connection.send(&request).unwrap(), connection.send(&request).unwrap());
        for result in [first.await, second.await, connection.call(&request).await] {
            assert!(matches!(result, Err(ClientError::TimedOut(..))));
        }
    });
}

#[test]
fn a_wrong_answer_is_an_error_and_only_a_cut_one_is_worth_a_retry() {
    let answers: [(&[u8], bool); 5] = [
        (b"HTTP/1.1 400 Bad Request\r\n", false),
        (&[0, 0, 0, 0, 0, 0, 0, 1], false),
        (&[0, 0, 0, 4, 0, 0, 0, 9], false),
        (&[0, 0, 0, 5, 0, 0, 0, 1, 0xff], false),
        (&[0, 0, 0, 99, 0, 0, 0, 1], true),
    ];
    for (answer, retriable) in answers {
        let script = |peer: &mut Peer| {
            peer.receive::<MetadataRequest>();
            peer.0.write_all(answer).unwrap();
        };
        converse(LONG, script, async |connection| {
            let error = connection.call(&MetadataRequest::default()).await.unwrap_err();
            assert_eq!(error.is_retriable(), retriable, "{error}");
        });
    }
}

#[test]
fn a_fetch_session_names_only_what_moved_and_starts_over_when_evicted() {
    let script = |peer: &mut Peer| {
        let mut step = |session: (i32, i32), named: &[(i32, i64)], response: FetchResponse| {
            let (header, request) = peer.receive::<FetchRequest>();
            let partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
            assert_eq!(partitions.map(|named| (named.partition, named.fetch_offset)).collect::<Vec<_>>(), named);
            assert_eq!((request.session_id, request.session_epoch), session);
            peer.answer(&header, response);
        };
        let quiet = FetchResponse::default().with_session_id(77);
        let news = FetchableTopicResponse::default().with_partitions(vec![PartitionData::default()]);
        step((0, 0), &[(0, 5), (1, 5)], quiet.clone().with_responses(vec![news]));
        step((77, 1), &[(0, 9)], quiet.clone());
        step((77, 2), &[], FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code()));
        step((0, 0), &[(0, 9), (1, 5)], quiet);
    };
    converse(LONG, script, async |connection| {
        let positions = [0, 1].map(|index| (Led { index, epoch: None }, Offset(5)));
        let mut session = FetchSession::new(connection, Topic { name: "events".into(), id: None }, positions);
        for _ in 0..4 {
            session.fetch(|_| Ok(Offset(9))).await.unwrap();
        }
    });
}
