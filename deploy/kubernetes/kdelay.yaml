# Each key is a flag of `kdelay run`; see docs/configuration.md.
brokers: kafka:9092
log-format: json

# Each standby is one more copy of what is pending, on the relays' volumes.
standbys: 1

# The files of a Secret named kdelay appear in /run/secrets/kdelay.
#
# tls-ca: /run/secrets/kdelay/ca.crt
# sasl-mechanism: SCRAM-SHA-512
# sasl-username: kdelay
# sasl-password-file: /run/secrets/kdelay/password
