//! Broker keys that ask for something missing here, and that would be unsafe to ignore.

use super::{Key, Kind::*, key, refused};

pub const NO_PLUGINS: &str = "Java plugins cannot be loaded";
pub const NO_SECURITY: &str = "there is no TLS or SASL yet, so traffic would be neither encrypted nor authenticated";
pub const NO_REMOTE_STORAGE: &str = "there is no remote storage, so a long retention would fill the local disk";
const NO_ACLS: &str = "there are no ACLs yet, so every client could do everything";

pub(super) fn keys() -> Vec<Key> {
    [
        refused(
            NO_PLUGINS,
            &[
                key("alter.config.policy.class.name", Class),
                key("client.quota.callback.class", Class),
                key("create.topic.policy.class.name", Class),
                key("group.consumer.assignors", List).or("uniform,range"),
                key("group.share.assignors", List).or("simple"),
                key("group.share.dlq.manager.class.name", String)
                    .or("org.apache.kafka.server.share.dlq.DefaultShareGroupDLQManager")
                    .hidden(),
                key("group.share.persister.class.name", String)
                    .or("org.apache.kafka.server.share.persister.DefaultStatePersister")
                    .hidden(),
                key("group.streams.assignors", List).or("sticky"),
                key("group.streams.topology.description.plugin.class", Class),
                key("principal.builder.class", Class)
                    .or("org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder"),
                key("security.providers", String),
            ],
        ),
        refused(
            NO_SECURITY,
            &[
                key("connections.max.reauth.ms", Long).or("0"),
                key("delegation.token.secret.key", Password),
                key("sasl.client.callback.handler.class", Class),
                key("sasl.enabled.mechanisms", List).or("GSSAPI"),
                key("sasl.jaas.config", Password),
                key("sasl.kerberos.kinit.cmd", String).or("/usr/bin/kinit"),
                key("sasl.kerberos.min.time.before.relogin", Long).or("60000"),
                key("sasl.kerberos.principal.to.local.rules", List).or("DEFAULT"),
                key("sasl.kerberos.service.name", String),
                key("sasl.kerberos.ticket.renew.jitter", Double).or("0.05"),
                key("sasl.kerberos.ticket.renew.window.factor", Double).or("0.8"),
                key("sasl.login.callback.handler.class", Class),
                key("sasl.login.class", Class),
                key("sasl.login.connect.timeout.ms", Int),
                key("sasl.login.read.timeout.ms", Int),
                key("sasl.login.refresh.buffer.seconds", Short).or("300"),
                key("sasl.login.refresh.min.period.seconds", Short).or("60"),
                key("sasl.login.refresh.window.factor", Double).or("0.8"),
                key("sasl.login.refresh.window.jitter", Double).or("0.05"),
                key("sasl.login.retry.backoff.max.ms", Long).or("10000"),
                key("sasl.login.retry.backoff.ms", Long).or("100"),
                key("sasl.mechanism.controller.protocol", String).or("GSSAPI"),
                key("sasl.mechanism.inter.broker.protocol", String).or("GSSAPI"),
                key("sasl.oauthbearer.allow.unverified.audience", Boolean).or("false"),
                key("sasl.oauthbearer.allow.unverified.issuer", Boolean).or("false"),
                key("sasl.oauthbearer.assertion.algorithm", String).or("RS256"),
                key("sasl.oauthbearer.assertion.claim.aud", String),
                key("sasl.oauthbearer.assertion.claim.exp.seconds", Int).or("300"),
                key("sasl.oauthbearer.assertion.claim.iss", String),
                key("sasl.oauthbearer.assertion.claim.jti.include", Boolean).or("false"),
                key("sasl.oauthbearer.assertion.claim.nbf.seconds", Int).or("60"),
                key("sasl.oauthbearer.assertion.claim.sub", String),
                key("sasl.oauthbearer.assertion.file", String),
                key("sasl.oauthbearer.assertion.private.key.file", String),
                key("sasl.oauthbearer.assertion.private.key.passphrase", Password),
                key("sasl.oauthbearer.assertion.template.file", String),
                key("sasl.oauthbearer.client.credentials.client.id", String),
                key("sasl.oauthbearer.client.credentials.client.secret", Password),
                key("sasl.oauthbearer.clock.skew.seconds", Int).or("30"),
                key("sasl.oauthbearer.expected.audience", List).or(""),
                key("sasl.oauthbearer.expected.issuer", String),
                key("sasl.oauthbearer.jwks.endpoint.refresh.ms", Long).or("3600000"),
                key("sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms", Long).or("10000"),
                key("sasl.oauthbearer.jwks.endpoint.retry.backoff.ms", Long).or("100"),
                key("sasl.oauthbearer.jwks.endpoint.url", String),
                key("sasl.oauthbearer.jwt.retriever.class", Class)
                    .or("org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever"),
                key("sasl.oauthbearer.jwt.validator.class", Class)
                    .or("org.apache.kafka.common.security.oauthbearer.DefaultJwtValidator"),
                key("sasl.oauthbearer.scope", String),
                key("sasl.oauthbearer.scope.claim.name", String).or("scope"),
                key("sasl.oauthbearer.sub.claim.name", String).or("sub"),
                key("sasl.oauthbearer.token.endpoint.url", String),
                key("sasl.server.callback.handler.class", Class),
                key("sasl.server.max.receive.size", Int).or("524288"),
                key("security.inter.broker.protocol", String).or("PLAINTEXT"),
                key("ssl.allow.dn.changes", Boolean).or("false"),
                key("ssl.allow.san.changes", Boolean).or("false"),
                key("ssl.cipher.suites", List).or(""),
                key("ssl.client.auth", String).or("none"),
                key("ssl.enabled.protocols", List).or("TLSv1.2,TLSv1.3"),
                key("ssl.endpoint.identification.algorithm", String).or("https"),
                key("ssl.engine.factory.class", Class),
                key("ssl.key.password", Password),
                key("ssl.keymanager.algorithm", String).or("SunX509"),
                key("ssl.keystore.certificate.chain", Password),
                key("ssl.keystore.key", Password),
                key("ssl.keystore.location", String),
                key("ssl.keystore.password", Password),
                key("ssl.keystore.type", String).or("JKS"),
                key("ssl.principal.mapping.rules", String).or("DEFAULT"),
                key("ssl.protocol", String).or("TLSv1.3"),
                key("ssl.provider", String),
                key("ssl.secure.random.implementation", String),
                key("ssl.trustmanager.algorithm", String).or("PKIX"),
                key("ssl.truststore.certificates", Password),
                key("ssl.truststore.location", String),
                key("ssl.truststore.password", Password),
                key("ssl.truststore.type", String).or("JKS"),
            ],
        ),
        refused(
            NO_ACLS,
            &[
                key("authorizer.class.name", String).or(""),
                key("super.users", String).hidden(),
                key("allow.everyone.if.no.acl.found", Boolean).or("true").hidden(),
            ],
        ),
        refused(NO_REMOTE_STORAGE, &[key("remote.log.storage.system.enable", Boolean).or("false")]),
        refused("there are no transactions yet", &[key("transaction.two.phase.commit.enable", Boolean).or("false")]),
        refused(
            "a new controller votes only once it is added, with kafka-metadata-quorum.sh add-controller",
            &[key("controller.quorum.auto.join.enable", Boolean).or("false")],
        ),
    ]
    .concat()
}
