//! The broker's error codes, and what each means for a client.

use std::fmt;

use connector_base::{Error, ErrorKind};

/// An error code in a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Code(pub(crate) i16);

impl Code {
    /// The kind of error. An `Unavailable` one calls for fresh metadata and a retry.
    ///
    /// A code that we don't know is retried too: it may well be a passing fault, and each retry
    /// shows in a warning that gives its number.
    pub(crate) fn kind(self) -> ErrorKind {
        match self.meaning() {
            Some((_, kind)) => kind,
            None => ErrorKind::Unavailable,
        }
    }

    pub(crate) fn is_retriable(self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::Throttled)
    }

    /// The error for this code in the answer to `what`, such as "a fetch".
    pub(crate) fn error(self, what: &str) -> Error {
        let message = format!("Kafka answered {what} with {self}; {}", self.advice());
        Error::new(self.kind(), message)
    }

    pub(crate) fn check(self, what: &str) -> Result<(), Error> {
        self.check_with(what, "")
    }

    /// As [`check`](Self::check), with the broker's own `words` if there are any.
    pub(crate) fn check_with(self, what: &str, words: &str) -> Result<(), Error> {
        if self == Self::NONE {
            return Ok(());
        }
        if words.is_empty() {
            return Err(self.error(what));
        }
        let advice = self.advice();
        let message = format!("Kafka answered {what} with {self}, {words:?}; {advice}");
        Err(Error::new(self.kind(), message))
    }

    fn advice(self) -> &'static str {
        match self {
            Self::TOPIC_AUTHORIZATION_FAILED => "grant this user the ACL on the topic",
            Self::GROUP_AUTHORIZATION_FAILED => "grant this user the ACL on the group",
            Self::CLUSTER_AUTHORIZATION_FAILED => "grant this user the ACL on the cluster",
            Self::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
                "grant this user the ACL on the transactional id"
            }
            Self::UNKNOWN_TOPIC_OR_PARTITION | Self::UNKNOWN_TOPIC_ID => {
                "check whether the topic was deleted"
            }
            Self::LEADER_NOT_AVAILABLE
            | Self::NOT_LEADER_OR_FOLLOWER
            | Self::FENCED_LEADER_EPOCH
            | Self::UNKNOWN_LEADER_EPOCH
            | Self::OFFSET_NOT_AVAILABLE => "check that the partition has a leader",
            Self::NOT_ENOUGH_REPLICAS | Self::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
                "check the partition's in-sync replicas against `min.insync.replicas`"
            }
            Self::COORDINATOR_LOAD_IN_PROGRESS
            | Self::COORDINATOR_NOT_AVAILABLE
            | Self::NOT_COORDINATOR => "check that Kafka's internal topics have leaders",
            Self::MESSAGE_TOO_LARGE => "raise the topic's `max.message.bytes`",
            Self::INVALID_TIMESTAMP => "see the topic's `message.timestamp.*.max.ms` settings",
            Self::INVALID_TRANSACTION_TIMEOUT => {
                "set `transaction.timeout.ms` to at most the broker's `transaction.max.timeout.ms`"
            }
            Self::INVALID_SESSION_TIMEOUT => {
                "set `session.timeout.ms` between the broker's `group.min.session.timeout.ms` and \
                 `group.max.session.timeout.ms`"
            }
            Self::INCONSISTENT_GROUP_PROTOCOL => {
                "the group's other members must be consumers that have the cooperative-sticky \
                 assignor; stop them first, or use another group"
            }
            Self::UNSUPPORTED_ASSIGNOR => "set `group.remote.assignor` to one that the broker has",
            Self::GROUP_MAX_SIZE_REACHED => "run fewer members, or raise the broker's limit",
            Self::OFFSET_METADATA_TOO_LARGE => {
                "raise the broker's `offset.metadata.max.bytes` to 512 or more"
            }
            _ => "see the broker's log",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.meaning().map_or("an unknown error", |(name, _)| name);
        write!(f, "{name} (code {})", self.0)
    }
}

/// Makes a constant of each code, and a way from a code to its name and kind.
macro_rules! codes {
    ($($number:literal $name:ident $kind:ident,)+) => {
        impl Code {
            $(pub(crate) const $name: Self = Self($number);)+

            fn meaning(self) -> Option<(&'static str, ErrorKind)> {
                match self {
                    $(Self::$name => Some((stringify!($name), ErrorKind::$kind)),)+
                    _ => None,
                }
            }
        }
    };
}

codes! {
    -1 UNKNOWN_SERVER_ERROR Unavailable,
    0 NONE Other,
    1 OFFSET_OUT_OF_RANGE DataLoss,
    2 CORRUPT_MESSAGE InvalidData,
    3 UNKNOWN_TOPIC_OR_PARTITION Unavailable,
    4 INVALID_FETCH_SIZE Config,
    5 LEADER_NOT_AVAILABLE Unavailable,
    6 NOT_LEADER_OR_FOLLOWER Unavailable,
    7 REQUEST_TIMED_OUT Unavailable,
    8 BROKER_NOT_AVAILABLE Unavailable,
    9 REPLICA_NOT_AVAILABLE Unavailable,
    10 MESSAGE_TOO_LARGE TooLarge,
    11 STALE_CONTROLLER_EPOCH Other,
    12 OFFSET_METADATA_TOO_LARGE Config,
    13 NETWORK_EXCEPTION Unavailable,
    14 COORDINATOR_LOAD_IN_PROGRESS Unavailable,
    15 COORDINATOR_NOT_AVAILABLE Unavailable,
    16 NOT_COORDINATOR Unavailable,
    17 INVALID_TOPIC_EXCEPTION Config,
    18 RECORD_LIST_TOO_LARGE TooLarge,
    19 NOT_ENOUGH_REPLICAS Unavailable,
    20 NOT_ENOUGH_REPLICAS_AFTER_APPEND Unavailable,
    21 INVALID_REQUIRED_ACKS Config,
    22 ILLEGAL_GENERATION Other,
    23 INCONSISTENT_GROUP_PROTOCOL Config,
    24 INVALID_GROUP_ID Config,
    25 UNKNOWN_MEMBER_ID Other,
    26 INVALID_SESSION_TIMEOUT Config,
    27 REBALANCE_IN_PROGRESS Other,
    28 INVALID_COMMIT_OFFSET_SIZE Config,
    29 TOPIC_AUTHORIZATION_FAILED Authentication,
    30 GROUP_AUTHORIZATION_FAILED Authentication,
    31 CLUSTER_AUTHORIZATION_FAILED Authentication,
    32 INVALID_TIMESTAMP InvalidData,
    33 UNSUPPORTED_SASL_MECHANISM Authentication,
    34 ILLEGAL_SASL_STATE Authentication,
    35 UNSUPPORTED_VERSION Other,
    36 TOPIC_ALREADY_EXISTS Config,
    37 INVALID_PARTITIONS Config,
    38 INVALID_REPLICATION_FACTOR Config,
    39 INVALID_REPLICA_ASSIGNMENT Config,
    40 INVALID_CONFIG Config,
    41 NOT_CONTROLLER Unavailable,
    42 INVALID_REQUEST Other,
    43 UNSUPPORTED_FOR_MESSAGE_FORMAT Config,
    44 POLICY_VIOLATION Config,
    45 OUT_OF_ORDER_SEQUENCE_NUMBER Other,
    46 DUPLICATE_SEQUENCE_NUMBER Other,
    47 INVALID_PRODUCER_EPOCH Other,
    48 INVALID_TXN_STATE Other,
    49 INVALID_PRODUCER_ID_MAPPING Other,
    50 INVALID_TRANSACTION_TIMEOUT Config,
    51 CONCURRENT_TRANSACTIONS Unavailable,
    52 TRANSACTION_COORDINATOR_FENCED Other,
    53 TRANSACTIONAL_ID_AUTHORIZATION_FAILED Authentication,
    54 SECURITY_DISABLED Config,
    55 OPERATION_NOT_ATTEMPTED Other,
    56 KAFKA_STORAGE_ERROR Unavailable,
    57 LOG_DIR_NOT_FOUND Other,
    58 SASL_AUTHENTICATION_FAILED Authentication,
    59 UNKNOWN_PRODUCER_ID Other,
    60 REASSIGNMENT_IN_PROGRESS Other,
    61 DELEGATION_TOKEN_AUTH_DISABLED Authentication,
    62 DELEGATION_TOKEN_NOT_FOUND Authentication,
    63 DELEGATION_TOKEN_OWNER_MISMATCH Authentication,
    64 DELEGATION_TOKEN_REQUEST_NOT_ALLOWED Authentication,
    65 DELEGATION_TOKEN_AUTHORIZATION_FAILED Authentication,
    66 DELEGATION_TOKEN_EXPIRED Authentication,
    67 INVALID_PRINCIPAL_TYPE Authentication,
    68 NON_EMPTY_GROUP Other,
    69 GROUP_ID_NOT_FOUND Other,
    70 FETCH_SESSION_ID_NOT_FOUND Unavailable,
    71 INVALID_FETCH_SESSION_EPOCH Unavailable,
    72 LISTENER_NOT_FOUND Unavailable,
    73 TOPIC_DELETION_DISABLED Config,
    74 FENCED_LEADER_EPOCH Unavailable,
    75 UNKNOWN_LEADER_EPOCH Unavailable,
    76 UNSUPPORTED_COMPRESSION_TYPE InvalidData,
    77 STALE_BROKER_EPOCH Other,
    78 OFFSET_NOT_AVAILABLE Unavailable,
    79 MEMBER_ID_REQUIRED Other,
    80 PREFERRED_LEADER_NOT_AVAILABLE Unavailable,
    81 GROUP_MAX_SIZE_REACHED Config,
    82 FENCED_INSTANCE_ID Other,
    83 ELIGIBLE_LEADERS_NOT_AVAILABLE Unavailable,
    84 ELECTION_NOT_NEEDED Unavailable,
    85 NO_REASSIGNMENT_IN_PROGRESS Other,
    86 GROUP_SUBSCRIBED_TO_TOPIC Other,
    87 INVALID_RECORD InvalidData,
    88 UNSTABLE_OFFSET_COMMIT Unavailable,
    89 THROTTLING_QUOTA_EXCEEDED Throttled,
    90 PRODUCER_FENCED Other,
    91 RESOURCE_NOT_FOUND Other,
    92 DUPLICATE_RESOURCE Other,
    93 UNACCEPTABLE_CREDENTIAL Other,
    94 INCONSISTENT_VOTER_SET Other,
    95 INVALID_UPDATE_VERSION Other,
    96 FEATURE_UPDATE_FAILED Other,
    97 PRINCIPAL_DESERIALIZATION_FAILURE Other,
    98 SNAPSHOT_NOT_FOUND Other,
    99 POSITION_OUT_OF_RANGE Other,
    100 UNKNOWN_TOPIC_ID Unavailable,
    101 DUPLICATE_BROKER_REGISTRATION Other,
    102 BROKER_ID_NOT_REGISTERED Other,
    103 INCONSISTENT_TOPIC_ID Unavailable,
    104 INCONSISTENT_CLUSTER_ID Other,
    105 TRANSACTIONAL_ID_NOT_FOUND Other,
    106 FETCH_SESSION_TOPIC_ID_ERROR Unavailable,
    107 INELIGIBLE_REPLICA Other,
    108 NEW_LEADER_ELECTED Other,
    109 OFFSET_MOVED_TO_TIERED_STORAGE Other,
    110 FENCED_MEMBER_EPOCH Other,
    111 UNRELEASED_INSTANCE_ID Other,
    112 UNSUPPORTED_ASSIGNOR Config,
    113 STALE_MEMBER_EPOCH Other,
    114 MISMATCHED_ENDPOINT_TYPE Config,
    115 UNSUPPORTED_ENDPOINT_TYPE Config,
    116 UNKNOWN_CONTROLLER_ID Other,
    117 UNKNOWN_SUBSCRIPTION_ID Other,
    118 TELEMETRY_TOO_LARGE Other,
    119 INVALID_REGISTRATION Other,
    120 TRANSACTION_ABORTABLE Other,
    121 INVALID_RECORD_STATE Other,
    122 SHARE_SESSION_NOT_FOUND Unavailable,
    123 INVALID_SHARE_SESSION_EPOCH Unavailable,
    124 FENCED_STATE_EPOCH Other,
    125 INVALID_VOTER_KEY Other,
    126 DUPLICATE_VOTER Other,
    127 VOTER_NOT_FOUND Other,
    128 INVALID_REGULAR_EXPRESSION Config,
    129 REBOOTSTRAP_REQUIRED Unavailable,
    130 STREAMS_INVALID_TOPOLOGY Other,
    131 STREAMS_INVALID_TOPOLOGY_EPOCH Other,
    132 STREAMS_TOPOLOGY_FENCED Other,
    133 SHARE_SESSION_LIMIT_REACHED Unavailable,
}
