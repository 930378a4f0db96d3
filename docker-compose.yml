# Kafka and a relay, for trying kdelay on one machine:
#
#   docker compose up --build --wait
#   docker compose exec kdelay kdelay send orders --after 5s hello
#   docker compose exec kafka /opt/kafka/bin/kafka-console-consumer.sh \
#     --bootstrap-server localhost:9092 --topic orders --from-beginning --isolation-level read_committed
#
# Clients on the host use 127.0.0.1:9092, and the page is at http://127.0.0.1:9470.
name: kdelay

services:
  kafka:
    image: apache/kafka:4.2.0
    ports:
      - 127.0.0.1:9092:9092
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: COMPOSE
      # A broker tells clients where to go next, and the host and the containers know it by different names.
      KAFKA_LISTENERS: HOST://:9092,COMPOSE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,COMPOSE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,COMPOSE:PLAINTEXT,CONTROLLER:PLAINTEXT
      # Groups and transactions want three brokers by default.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 10s
      timeout: 20s
      start_period: 1m

  kdelay:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    depends_on:
      kafka:
        condition: service_healthy
    restart: on-failure
    ports:
      - 127.0.0.1:9470:9470
    environment:
      KDELAY_BROKERS: kafka:19092
    volumes:
      - wheel:/var/lib/kdelay
    read_only: true
    cap_drop: [ALL]

volumes:
  kafka:
  wheel:
