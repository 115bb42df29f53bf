name: google-t5/t5-small
