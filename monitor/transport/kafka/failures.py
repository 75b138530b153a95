"""Kafka's errors, sorted by what to do about them and put into an operator's words."""

from aiokafka import errors

from monitor.errors import ConfigError

# After a fatal error, aiokafka's transaction state machine raises AssertionError, and a request on
# a connection that closed under it raises KeyError.
CLIENT_ERRORS = (
    errors.KafkaError,
    errors.IllegalOperation,
    OSError,
    AssertionError,
    KeyError,
)

_NEEDS_AN_OPERATOR: dict[type[BaseException], str] = {
    errors.TopicAuthorizationFailedError: "not authorised for a topic; grant the ACL",
    errors.GroupAuthorizationFailedError: "not authorised for the consumer group; grant the ACL",
    errors.TransactionalIdAuthorizationFailed: (
        "not authorised for the transactional id; grant the ACL on the prefix `{group_id}:`"
    ),
    errors.ClusterAuthorizationFailedError: "not authorised on the cluster; grant the ACL",
    errors.InvalidSessionTimeoutError: "the broker does not allow this kafka.session_timeout_ms",
    errors.InconsistentGroupProtocolError: "another application uses this kafka.group_id",
    errors.InvalidTransactionTimeout: "the broker's transaction.max.timeout.ms is under 60000",
    errors.InvalidTimestampError: (
        "an output topic refuses the margins' timestamps; relax its message.timestamp.* limits"
    ),
    errors.IncompatibleBrokerVersion: (
        "the broker lacks a feature; if it has no transactions, set kafka.delivery: at_least_once"
    ),
}


def needs_an_operator(error: BaseException) -> bool:
    """Whether retrying is futile until someone changes the cluster or the configuration."""
    return isinstance(_root(error), (ConfigError, *_NEEDS_AN_OPERATOR))


def explain(error: BaseException) -> str:
    if isinstance(error, ConfigError):
        return str(error)
    error = _root(error)
    if isinstance(error, TimeoutError):
        return "Kafka did not answer in time"
    detail = f"{type(error).__name__}: {', '.join(map(str, error.args))}".removesuffix(": ")
    advice = _NEEDS_AN_OPERATOR.get(type(error))
    return f"{advice} ({detail})" if advice else detail


def _root(error: BaseException) -> BaseException:
    """aiokafka wraps the telling error in a bare KafkaError."""
    while type(error) is errors.KafkaError and error.__cause__ is not None:
        error = error.__cause__
    return error
