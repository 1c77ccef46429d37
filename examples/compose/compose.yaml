# A broker, a schema registry, a web page and two topics, from one container:
#
#   docker compose up --build --wait
#
# Programs on the host connect to localhost:9092, and other containers to kafka:29092.
services:
  kafka:
    build: ../..
    image: ottla
    ports:
      # Nothing here asks for a password, so the ports are for this machine alone.
      - 127.0.0.1:9092:9092
      - 127.0.0.1:8080:8080
      - 127.0.0.1:8081:8081
    environment:
      KAFKA_LISTENERS: CONTAINERS://:29092,HOST://:9092
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:29092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    command:
      - --http=:8080
      - --registry=:8081
      - --http-open
      - --topic=orders:6
      - --topic=prices:1:cleanup.policy=compact
    volumes:
      - kafka-data:/var/lib/kafka/data

  # This stands for a service of yours. It starts once the topics exist.
  app:
    image: ottla
    pull_policy: never
    entrypoint: [ottla, consume, orders, --brokers=kafka:29092, --group=app]
    healthcheck:
      disable: true
    depends_on:
      kafka:
        condition: service_healthy

volumes:
  kafka-data:
