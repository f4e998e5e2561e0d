# SPDX-License-Identifier: BSD-3-Clause
# Lets the headers be written for people. Doxygen reads them through this, which keeps every line.

# It would take the first word after @file for the file's name.
s|@file (.)|@file \\ilinebr \1|
# It would take <rdmadev/qp.h> for HTML. Without the brackets it makes a link.
/^ *#/! s|<([a-z_/]+\.h(pp)?)>|\1|g
# It would take an IPv6 address for a link to a name.
s| ::([0-9a-f]+:)| \\::\1|g
# A line of one or two words and no stop is a heading.
s|^ \* ([A-Z][a-z]+( [a-z]+)?)$| * ### \1|
