// Package differential holds a test that sends the same requests to Apache
// Kafka and to Ottla's broker, and compares the answers.
package differential
