// Package librdkafka reaches a function of the library inside confluent-kafka-go for which that has no Go call.
package librdkafka

/*
#include <stdio.h>
#include <stdlib.h>

void rd_kafka_conf_properties_show(FILE *);

static char *settings(void) {
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	if (out != NULL) {
		rd_kafka_conf_properties_show(out);
		fclose(out);
	}
	return text;
}
*/
import "C"

import (
	"unsafe"

	_ "github.com/confluentinc/confluent-kafka-go/v2/kafka" // It links the library.
)

// Settings returns the tables of every setting and its default, as kcat -X list prints them.
func Settings() string {
	text := C.settings()
	defer C.free(unsafe.Pointer(text))
	return C.GoString(text)
}
