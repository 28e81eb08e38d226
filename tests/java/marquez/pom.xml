<?xml version="1.0" encoding="UTF-8"?>
<!-- Marquez, the reference server of OpenLineage. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakepact.tests</groupId>
  <artifactId>marquez</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.github.marquezproject</groupId><artifactId>marquez-api</artifactId><version>0.50.0</version>
      <exclusions><exclusion><groupId>io.github.marquezproject</groupId><artifactId>marquez-java</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
