"""What a client can make the gateway hold or wait for. docs/gateway.md lists these."""

CONNECTIONS = 2000
STRANGERS = 256  # connections that have yet to log in; one more closes the oldest
LOGIN_SECONDS = 10.0
IDLE_SECONDS = 600.0
TRANSFER_SECONDS = 60.0  # to send the rest of a request, or to take an answer

LOGIN_BYTES = 8 << 10  # of a request before login, and of any HTTP request's header
REQUEST_BYTES = 8 << 20
REQUEST_ITEMS, ITEMS_A_TABLE = 5000, 4  # in all its lists together
SCHEMA_BYTES = 1 << 20  # of one that is looked up
FETCH_BYTES = 16 << 20
FETCH_SECONDS = 30.0
TRANSIT_BYTES = 256 << 20  # of all requests and answers under way
CACHE_BYTES = 256 << 20

GROUPS = 10_000
GROUP_MEMBERS = 1000
MEMBERS = 10_000
MEMBER_BYTES = 128 << 20  # of all subscriptions and assignments together
NAME_LENGTH = 255  # of a group, an instance or a protocol
NOTE_LENGTH = 4096  # of a commit's metadata
SESSION_SECONDS = (1.0, 1800.0)
PROTOCOLS = 16  # that a member offers
